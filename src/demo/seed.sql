-- The shop's sources. Rows that arrive after the first build wait in the schema `later`.
create schema raw;
create schema later;
create role dashboards;
select setseed(0.42);

-- About `daily` moments a day up to now: more in the afternoon, fewer at weekends, and slowly growing.
create function later.moments(days int, daily int) returns table (n bigint, at timestamptz) language sql as $$
    select row_number() over (), at
    from (
        select date_trunc('second', now() - (i + random()) * interval '12 hours' / daily) as at, i / (2.0 * daily * days) as age
        from generate_series(2 * daily * days, 0, -1) as i
    ) as evenly
    where random() < (0.56 - 0.1 * age)
        * (1 + 0.6 * cos((date_part('hour', at) - 15) * pi() / 12))
        * case when date_part('isodow', at) > 5 then 0.85 else 1.05 end
$$;

-- When the loader delivered a row: mostly within minutes, now and then after hours.
create function later.loaded(at timestamptz, usual interval) returns timestamptz language sql as $$
    select date_trunc('second', at + usual * (0.3 - ln(random())) * case when random() < 0.04 then 15 else 1 end)
$$;

create function later.any_of(variadic choices text[]) returns text language sql as $$
    select choices[1 + floor(cardinality(choices) * power(random(), 1.6))]
$$;

create function later.cents(usual int) returns int language sql as $$
    select (usual * exp(random() + random() - 1))::int
$$;

create table later.orders as
select 1 + n::int % 4 as store_id, 50000 + n::int / 4 as order_number, (1 + random() * 2500)::int as customer_id,
    case when at > now() - interval '1 day' then 'PAID' when random() < 0.03 then 'CANCELLED' else 'SHIPPED' end as status,
    later.cents(6500) as total_cents, at as ordered_at, later.loaded(at, '3 minutes') as _loaded_at
from later.moments(60, 150);

create table later.events as
select 9000000 + n as event_id, (1 + random() * 6000)::int as visitor_id,
    later.any_of('page_view', 'page_view', 'search', 'add_to_cart', 'checkout') as event_type,
    later.any_of('phone', 'desktop', 'tablet') as device, at as occurred_at, later.loaded(at, '10 minutes') as _loaded_at
from later.moments(45, 450);

create table later.payments as
select 700000 + n as payment_id, 50000 + n::int / 4 as order_number, later.any_of('card', 'wallet', 'transfer') as method,
    later.cents(6500) as amount_cents, at as paid_at, at + interval '40 seconds' as _loaded_at
from later.moments(45, 140);

create table later.shipments as
select 300000 + n as shipment_id, 50000 + n::int / 4 as order_number, later.any_of('post', 'courier', 'freight') as carrier,
    later.cents(900) as weight_grams, at as shipped_at, later.loaded(at, '25 minutes') as _loaded_at
from later.moments(45, 90);

create table later.till_sales as
select 100000 + n as sale_id, 1 + n::int % 4 as store_id, later.cents(2400) as amount_cents, at as sold_at,
    later.loaded(at, '8 minutes') as _loaded_at
from later.moments(45, 220);

create table later.invoices as
select 20000 + n as invoice_id, (1 + random() * 2500)::int as customer_id, plan, price * 6 / 5 as gross_cents,
    price / 5 as vat_cents, at as issued_at, later.loaded(at, '4 minutes') as _loaded_at
from later.moments(150, 35)
join (values (0, 'basic', 900), (1, 'basic', 900), (2, 'plus', 1900), (3, 'family', 2900)) as plans (kind, plan, price)
    on kind = n % 4
order by n;

-- Since last week, an order can be refunded in parts.
create table later.refunds as
select 4000 + n as refund_id, 50000 + 2 * (n::int - (at > now() - interval '6 days' and n % 7 = 0)::int) as order_number,
    later.any_of('too small', 'damaged', 'late', 'unwanted') as reason, later.cents(3000) as amount_cents,
    at as refunded_at, later.loaded(at, '4 minutes') as _loaded_at
from later.moments(45, 24);

create table raw.stock as
select store_id, product_id, (random() * 80)::int as units, at as counted_at, at as _loaded_at
from generate_series(now() - interval '44 days', now(), '1 day') as at,
    generate_series(1, 4) as store_id, generate_series(101, 125) as product_id;

create table raw.stores as
select * from (values (1, 'North'), (2, 'North'), (3, 'South'), (4, 'Coast')) as stores (store_id, region);

create table raw.pickups as
select 80000 + n as pickup_id, 1 + n::int % 4 as store_id, at as picked_up_at, at as _loaded_at
from later.moments(45, 40);

-- The tills were offline for a day and most of the next, and uploaded the morning after.
update later.till_sales set _loaded_at = current_date - 7 + interval '8 hours' + random() * interval '20 minutes'
where sold_at::date = current_date - 9 or (sold_at::date = current_date - 8 and sale_id % 10 < 7);

-- One payment came from a terminal with a wrong clock.
insert into later.payments values (999999, 51234, 'card', 4999, '2099-01-01', now() - interval '31 hours');

create table raw.orders as select * from later.orders where _loaded_at <= now() - interval '4 days';
create table raw.events as select * from later.events where _loaded_at <= now() - interval '50 hours';
create table raw.payments as select * from later.payments where _loaded_at <= now() - interval '31 hours';
create table raw.shipments as select * from later.shipments where _loaded_at <= now() - interval '30 hours';
create table raw.till_sales as select * from later.till_sales where _loaded_at <= now() and _loaded_at < sold_at + interval '6 hours';
create table raw.invoices as select * from later.invoices where _loaded_at <= now() - interval '2 hours';
create table raw.refunds as select * from later.refunds where _loaded_at <= now() - interval '2 hours';
