//! Keeps one row of a table for each value of a grain, and recomputes its key column.

use serde::Serialize;

use crate::incremental::Grain;
use crate::plan::hash::columns_hash;
use crate::plan::{aliased, all, count_if, enclosed, list, numbered};
use crate::sql::Dialect;
use crate::sql::data_type::cast_target;
use crate::warehouse::{Column, Reply, Table};

const IS_REMOVED: &str = "(_hw_applies and _hw_rank > 1)";

#[derive(Clone, Debug, PartialEq)]
pub struct Dedupe {
    pub table: Table,
    pub dialect: Dialect,
    pub grain: Grain,
    /// The row in which this is highest stays.
    pub keep: Option<String>,
    /// The key column, and the expression that gives its new values.
    pub rekey: Option<(Column, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DedupeCounts {
    pub rows: u64,
    /// The values that more than one row holds.
    pub repeated: u64,
    pub remove: u64,
    /// The rows to remove that differ from the one that stays, and that `keep` does not rank below it.
    pub ties: u64,
    /// The rows that stay and get another key.
    pub rekey: u64,
    /// The rows that stay and would have a NULL key, or that of another.
    pub clashes: u64,
}

impl Dedupe {
    fn new_key(&self) -> Option<(String, String)> {
        let (column, expression) = self.rekey.as_ref()?;
        Some((
            self.dialect.quote(&column.name),
            format!(
                "cast({} as {})",
                enclosed(expression),
                cast_target(&column.data_type)
            ),
        ))
    }

    fn applies(&self) -> String {
        let present = self
            .grain
            .columns
            .iter()
            .filter(|_| !self.grain.nulls_collide);
        let conditions = self
            .grain
            .condition
            .iter()
            .map(|condition| enclosed(condition));
        format!(
            "coalesce({}, false)",
            all(conditions.chain(present.map(|part| format!("({part}) is not null"))))
        )
    }

    fn content(&self) -> String {
        let is_rekeyed = |column: &Column| {
            self.rekey
                .as_ref()
                .is_some_and(|(key, _)| key.name == column.name)
        };
        columns_hash(
            self.table
                .columns
                .iter()
                .filter(|column| !is_rekeyed(column)),
            self.dialect,
        )
    }

    fn window(&self, breaks_ties: bool) -> String {
        let mut order: Vec<_> = self
            .keep
            .iter()
            .map(|keep| format!("{} desc nulls last", enclosed(keep)))
            .collect();
        if breaks_ties {
            // A row that has the new key already was written later.
            order.extend(
                self.new_key()
                    .map(|(key, new)| format!("case when {key} = {new} then 0 else 1 end")),
            );
            order.push(if self.dialect == Dialect::Postgres {
                "ctid desc".into()
            } else {
                self.content()
            });
        }
        let partition = list(self.grain.columns.iter().cloned().chain([self.applies()]));
        format!(
            "(partition by {partition} order by {})",
            if order.is_empty() {
                partition.clone()
            } else {
                list(order)
            }
        )
    }

    fn ranked(&self, columns: &str) -> String {
        format!(
            "(select {columns}, {} as _hw_applies, row_number() over {} as _hw_rank\n  from {} as dbt_subquery) as ranked",
            self.applies(),
            self.window(true),
            self.table.relation
        )
    }

    pub fn counts_query(&self) -> String {
        let (key, new) = self.new_key().unwrap_or_else(|| ("0".into(), "0".into()));
        let columns = format!(
            "{key} as _hw_old, {new} as _hw_new,\n    rank() over {} = 1 and {content} <> first_value({content}) over {} as _hw_ties",
            self.window(false),
            self.window(true),
            content = self.content(),
        );
        let stays = format!("not {IS_REMOVED}");
        let clashes = match self.rekey {
            Some(_) => format!(
                "{} - count(distinct case when {stays} then _hw_new end)",
                count_if(&stays)
            ),
            None => "0".into(),
        };
        let figures = [
            "count(*)".into(),
            count_if("_hw_applies and _hw_rank = 2"),
            count_if(IS_REMOVED),
            count_if(&format!("{IS_REMOVED} and _hw_ties")),
            count_if(&format!("{stays} and _hw_old is distinct from _hw_new")),
            clashes,
        ];
        format!("select {}\nfrom {}", list(figures), self.ranked(&columns))
    }

    pub fn read(reply: &Reply) -> DedupeCounts {
        let [rows, repeated, remove, ties, rekey, clashes] =
            std::array::from_fn(|column| reply.count_or_zero(0, column));
        DedupeCounts {
            rows,
            repeated,
            remove,
            ties,
            rekey,
            clashes,
        }
    }

    fn written(&self) -> Vec<String> {
        let columns = self
            .table
            .columns
            .iter()
            .filter(|column| !column.is_generated);
        columns
            .map(|column| self.dialect.quote(&column.name))
            .collect()
    }

    /// Postgres deletes the other rows by their addresses.
    pub fn delete_by_address(&self) -> String {
        format!(
            "delete from {} where (tableoid, ctid) in (select _hw_table, _hw_address from {} where {IS_REMOVED})",
            self.table.relation,
            self.ranked("tableoid as _hw_table, ctid as _hw_address")
        )
    }

    /// Snowflake's rows have no address. So the row that stays of each repeated value is staged by this select.
    pub fn survivors_select(&self) -> String {
        let values = aliased(
            &self.grain.columns,
            &numbered("_hw_g", self.grain.columns.len()),
        );
        let partition = list(self.grain.columns.iter().cloned().chain([self.applies()]));
        let columns = format!("*, {values}, count(*) over (partition by {partition}) as _hw_rows");
        format!(
            "select * from {} where _hw_applies and _hw_rank = 1 and _hw_rows > 1",
            self.ranked(&columns)
        )
    }

    /// Puts the staged `survivors` in place of all the rows of their values.
    pub fn replace_with(&self, survivors: &str) -> Vec<String> {
        let (table, names) = (
            &self.table.relation,
            numbered("_hw_g", self.grain.columns.len()),
        );
        let same = self
            .grain
            .columns
            .iter()
            .zip(&names)
            .map(|(part, name)| format!("equal_null({part}, {name})"));
        let columns = list(self.written());
        vec![
            format!(
                "delete from {table} as dbt_subquery using (select {} from {survivors}) as repeated where {}",
                list(&names),
                all(same.chain([self.applies()]))
            ),
            format!("insert into {table} ({columns}) select {columns} from {survivors}"),
        ]
    }

    pub fn rekey_in_place(&self) -> Option<String> {
        let (key, new) = self.new_key()?;
        Some(format!(
            "update {} set {key} = {new} where {key} is distinct from {new}",
            self.table.relation
        ))
    }

    /// For rows that trade keys, which a unique index on Postgres forbids one by one. The sort makes the delete finish first.
    pub fn rekey_by_reinserting(&self) -> Option<String> {
        let ((key, new), table, columns) = (self.new_key()?, &self.table.relation, self.written());
        Some(format!(
            "with _hw_moved as (delete from {table} where {key} is distinct from {new} returning *)\n\
             insert into {table} ({}) overriding system value select {} from _hw_moved order by {new}",
            list(&columns),
            list(
                columns
                    .iter()
                    .map(|column| if *column == key { &new } else { column })
            ),
        ))
    }
}
