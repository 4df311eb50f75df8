-- What reached the sources after the first build. The carriers' feed has stopped, so there are no shipments.
insert into raw.orders select * from later.orders where _loaded_at <= now() except table raw.orders;
insert into raw.events select * from later.events where _loaded_at > (select max(_loaded_at) from raw.events) and _loaded_at <= now();
insert into raw.payments select * from later.payments where _loaded_at <= now() except table raw.payments;
insert into raw.till_sales select * from later.till_sales where _loaded_at <= now() except table raw.till_sales;
insert into raw.invoices select * from later.invoices where _loaded_at <= now() except table raw.invoices;
insert into raw.refunds select * from later.refunds where _loaded_at <= now() except table raw.refunds;
drop schema later cascade;

-- A store moved to another region, and its old rows never heard of it.
update raw.stores set region = 'South' where store_id = 4;

-- Two sources forget, so their models hold the only copy of the history.
delete from raw.orders where _loaded_at < now() - interval '7 days';
delete from raw.stock where counted_at < (select max(counted_at) from raw.stock);

create index on raw.events (_loaded_at);
create index on raw.orders (_loaded_at);
create index on raw.shipments (_loaded_at);
create index on raw.invoices (_loaded_at);

-- Made by hand, and unknown to dbt.
create view public.revenue_by_plan as select plan, sum(revenue) as revenue from analytics.fct_invoices group by plan;
create index invoices_by_customer on analytics.fct_invoices (customer_id);
grant select on public.revenue_by_plan to dashboards;
