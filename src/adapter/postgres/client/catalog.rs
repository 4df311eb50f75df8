//! Queries on `pg_catalog`, and what their rows mean. None of them waits for a lock on a table
//! without expression indexes.

use itertools::Itertools;
use tokio_postgres::types::{Kind, Type};

use super::tap::FieldType;
use crate::sql::Dialect::Postgres;
use crate::sql::{Relation, RelationKind};
use crate::warehouse::{Column, Field, ForeignKey, Index, Listed, Reply, Table, ValueKind};

/// A setting of our own, on in a transaction that could not lock other writers out of its table.
pub const HAS_OTHER_WRITERS: &str = "highwater.has_other_writers";

const READABLE: &str = "('r', 'p', 'v', 'm', 'f')";

pub fn kind_of_type(oid: u32) -> ValueKind {
    let Some(known) = Type::from_oid(oid) else {
        return ValueKind::Other;
    };
    match known {
        Type::BOOL => ValueKind::Boolean,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => ValueKind::Integer,
        Type::NUMERIC => ValueKind::Decimal,
        Type::FLOAT4 | Type::FLOAT8 => ValueKind::Float,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR => ValueKind::Text,
        Type::DATE => ValueKind::Date,
        Type::TIME | Type::TIMETZ => ValueKind::Time,
        Type::TIMESTAMP => ValueKind::Timestamp,
        Type::TIMESTAMPTZ => ValueKind::TimestampTz,
        Type::INTERVAL => ValueKind::Interval,
        Type::JSON | Type::JSONB => ValueKind::Json,
        _ if matches!(known.kind(), Kind::Array(_)) => ValueKind::Array,
        _ => ValueKind::Other,
    }
}

/// Selected from `pg_type t`, for `kind_in` to read: a domain has the kind of its base type.
const KIND_COLUMNS: &str = "coalesce(nullif(t.typbasetype, 0), t.oid), t.typcategory = 'A'";

fn kind_in(reply: &Reply, row: usize, column: usize) -> ValueKind {
    let oid = reply.cell(row, column).and_then(|oid| oid.parse().ok());
    if reply.flag(row, column + 1) {
        ValueKind::Array
    } else {
        oid.map_or(ValueKind::Other, kind_of_type)
    }
}

fn text(reply: &Reply, row: usize, column: usize) -> String {
    reply.cell(row, column).unwrap_or_default().to_owned()
}

fn names(reply: &Reply, row: usize, column: usize) -> Vec<String> {
    reply
        .cell(row, column)
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default()
}

fn each_row<T>(reply: &Reply, read: impl Fn(usize) -> T) -> Vec<T> {
    (0..reply.rows.len()).map(read).collect()
}

fn relation_kind(relkind: Option<&str>) -> RelationKind {
    match relkind {
        Some("r" | "p") => RelationKind::Table,
        Some("v") => RelationKind::View,
        Some("m") => RelationKind::MaterializedView,
        _ => RelationKind::Other,
    }
}

/// A query for the type names of a result's fields. The protocol reports a domain as its base type,
/// so a field that comes straight from a column takes that column's type.
pub fn type_names_query(types: &[FieldType]) -> String {
    let row =
        |(
            at,
            FieldType {
                oid,
                modifier,
                origin: (table, column),
            },
        ): (usize, &FieldType)| { format!("({at}, {oid}, {modifier}, {table}, {column})") };
    format!(
        "select format_type(t.oid, coalesce(a.atttypmod, f.modifier)), {KIND_COLUMNS}
from (values {}) as f (position, type, modifier, relation, attribute)
left join pg_catalog.pg_attribute a on a.attrelid = f.relation::oid and a.attnum = f.attribute
join pg_catalog.pg_type t on t.oid = coalesce(a.atttypid, f.type::oid)
order by f.position",
        types.iter().enumerate().map(row).join(", ")
    )
}

pub fn described(fields: Vec<Field>, types: &Reply) -> Vec<Column> {
    let column = |(row, field): (usize, Field)| Column {
        name: field.name,
        data_type: text(types, row, 0),
        kind: kind_in(types, row, 1),
        has_default: false,
        is_generated: false,
        loose_collation: None,
    };
    fields.into_iter().enumerate().map(column).collect()
}

/// Lists relations with the planner's estimates of their sizes, since measuring would wait for each
/// table's lock.
pub fn relations_query(schemas: &[&str]) -> String {
    format!(
        "select n.nspname, c.relname, c.relkind, case when c.reltuples >= 0 and c.relkind <> 'v' then c.reltuples::int8 end,
    case when c.reltuples >= 0 and c.relkind in ('r', 'm')
        then (c.relpages::int8 + coalesce(toast.relpages, 0)) * current_setting('block_size')::int8 end,
    d.description
from pg_catalog.pg_class c
join pg_catalog.pg_namespace n on n.oid = c.relnamespace
left join pg_catalog.pg_class toast on toast.oid = c.reltoastrelid
left join pg_catalog.pg_description d on (d.objoid, d.classoid, d.objsubid) = (c.oid, c.tableoid, 0)
where c.relkind in {READABLE} and n.nspname in ({})
order by 1, 2",
        schemas.iter().map(|schema| Postgres.literal(schema)).join(", ")
    )
}

pub fn listed(database: &str, reply: &Reply) -> Vec<Listed> {
    each_row(reply, |row| Listed {
        relation: Relation::new(database, text(reply, row, 0), text(reply, row, 1)),
        kind: relation_kind(reply.cell(row, 2)),
        rows: reply.cell(row, 3).and_then(|rows| rows.parse().ok()),
        bytes: reply.cell(row, 4).and_then(|bytes| bytes.parse().ok()),
        comment: reply.cell(row, 5).map(str::to_owned),
    })
}

/// Four statements: the relation, its columns, its indexes, and the foreign keys that point at it.
pub fn table_script(relation: &Relation) -> String {
    let schema = match relation.schema.as_str() {
        "pg_temp" => "pg_my_temp_schema()".to_owned(),
        name => format!(
            "(select oid from pg_catalog.pg_namespace where nspname = {})",
            Postgres.literal(name)
        ),
    };
    let name = Postgres.literal(&relation.name);
    let oid = format!(
        "(select oid from pg_catalog.pg_class where relname = {name} and relnamespace = {schema})"
    );
    let key_names = |table: &str, numbers: &str| {
        format!(
            "(select json_agg(a.attname order by k.position) from unnest({numbers}) with ordinality as k (attnum, position)
        join pg_catalog.pg_attribute a on a.attrelid = {table} and a.attnum = k.attnum)"
        )
    };
    format!(
        "select c.relkind, c.relkind = 'r' and not c.relhasrules
    and not exists (select from pg_catalog.pg_inherits where inhparent = c.oid)
    and not exists (select from pg_catalog.pg_trigger where tgrelid = c.oid and not tgisinternal),
    case when c.reltuples >= 0 then c.reltuples::int8 end,
                c.relam in (0, (select oid from pg_catalog.pg_am where amname = 'heap'))
                and not exists (select from pg_catalog.pg_extension where extname in ('citus', 'timescaledb'))
                and current_setting('{HAS_OTHER_WRITERS}', true) is distinct from 'on'
         from pg_catalog.pg_class c where c.oid = {oid} and c.relkind in {READABLE};
select a.attname, format_type(a.atttypid, a.atttypmod), {KIND_COLUMNS},
    a.atthasdef or a.attidentity <> '' or t.typdefault is not null, a.attgenerated <> '',
                (select oid::regcollation from pg_catalog.pg_collation where oid = a.attcollation and not collisdeterministic)
from pg_catalog.pg_attribute a join pg_catalog.pg_type t on t.oid = a.atttypid
where a.attrelid = {oid} and a.attnum > 0 and not a.attisdropped order by a.attnum;
select c.relname, i.indisunique and i.indimmediate,
    (select json_agg(coalesce(a.attname::text, pg_get_indexdef(i.indexrelid, k, true)) order by k)
        from generate_series(1, i.indnkeyatts) as k
        left join pg_catalog.pg_attribute a on a.attrelid = i.indrelid and a.attnum = i.indkey[k - 1])
from pg_catalog.pg_index i join pg_catalog.pg_class c on c.oid = i.indexrelid
where i.indrelid = {oid} and i.indisvalid and i.indpred is null order by 1;
select f.conname, n.nspname, c.relname, f.confdeltype in ('c', 'n', 'd'),
    {},
    {}
from pg_catalog.pg_constraint f
join pg_catalog.pg_class c on c.oid = f.conrelid join pg_catalog.pg_namespace n on n.oid = c.relnamespace
where f.contype = 'f' and (f.confrelid = {oid} or f.conparentid = 0 and f.confrelid in (
    with recursive heirs (oid) as (
        select inhrelid from pg_catalog.pg_inherits where inhparent = {oid}
        union select inhrelid from pg_catalog.pg_inherits join heirs on inhparent = heirs.oid)
    select oid from heirs))
order by 1",
        key_names("f.conrelid", "f.conkey"),
        key_names("f.confrelid", "f.confkey"),
    )
}

pub fn table(relation: &Relation, replies: &[Reply]) -> Option<Table> {
    let [found, columns, indexes, keys] = replies else {
        return None;
    };
    Some(Table {
        relation: relation.clone(),
        kind: relation_kind(Some(found.cell(0, 0)?)),
        is_plain: found.flag(0, 1),
        has_row_addresses: found.flag(0, 3),
        estimated_rows: found.cell(0, 2).and_then(|rows| rows.parse().ok()),
        columns: each_row(columns, |row| Column {
            name: text(columns, row, 0),
            data_type: text(columns, row, 1),
            kind: kind_in(columns, row, 2),
            has_default: columns.flag(row, 4),
            is_generated: columns.flag(row, 5),
            loose_collation: columns.cell(row, 6).map(str::to_owned),
        }),
        indexes: each_row(indexes, |row| Index {
            name: text(indexes, row, 0),
            is_unique: indexes.flag(row, 1),
            columns: names(indexes, row, 2),
        }),
        referenced_by: each_row(keys, |row| ForeignKey {
            name: text(keys, row, 0),
            from: Relation::new(&relation.database, text(keys, row, 1), text(keys, row, 2)),
            cascades: keys.flag(row, 3),
            from_columns: names(keys, row, 4),
            to_columns: names(keys, row, 5),
        }),
    })
}
