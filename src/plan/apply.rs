//! The statements that write a batch by its key. They work on any table, on both warehouses.

use super::{BATCH, Change, Keyed, Rule, STORED, aliased, all, joined, list, numbered};
use crate::sql::Dialect;

/// The column in which a statement of several writes counts their rows.
pub const WRITTEN: &str = "_hw_written";

impl Change<'_> {
    /// With `skips_unchanged`, a merge leaves alone the rows that it would not alter.
    pub fn statements(&self, skips_unchanged: bool) -> Vec<String> {
        let mut statements = match self.rule {
            Rule::Append => Vec::new(),
            Rule::Sweep { conditions } => {
                vec![format!(
                    "delete from {} as {STORED} where {}",
                    self.table,
                    all(conditions)
                )]
            }
            Rule::Keyed(keyed) if keyed.updates.is_some() => {
                return vec![self.merge(keyed, skips_unchanged)];
            }
            Rule::Keyed(keyed) => self.deletes(keyed),
        };
        statements.push(self.insert(None));
        statements
    }

    /// Updates each match in place, also under a rule that would replace it, and inserts the rest.
    pub fn merge(&self, keyed: &Keyed, skips_unchanged: bool) -> String {
        let (table, batch, assignments) = (self.table, self.batch, self.assignments(keyed));
        let differs = if skips_unchanged {
            self.differs(keyed)
        } else {
            "true".into()
        };
        let matchings = self.matchings(keyed, &self.key_of(keyed, BATCH));
        let conditions: Vec<_> = matchings
            .iter()
            .map(|matching| all([&matching.condition].into_iter().chain(&keyed.filters)))
            .collect();
        if self.dialect() == Dialect::Snowflake {
            let names: Vec<_> = self
                .layout
                .written()
                .map(|mapped| self.layout.name(mapped))
                .collect();
            let update = format!("\nwhen matched and {differs} then update set {assignments}");
            return format!(
                "merge into {table} as {STORED}\nusing {batch} as {BATCH}\non {}{}\nwhen not matched then insert ({}) values ({})",
                all(&conditions),
                if assignments.is_empty() { "" } else { &update },
                list(&names),
                list(names.iter().map(|name| format!("{BATCH}.{name}"))),
            );
        }
        // One statement, so that the insert sees the table as it was before the update. This needs no `merge`,
        // which came with Postgres 15.
        let absent = conditions.iter().map(|condition| {
            format!("not exists (select from {table} as {STORED} where {condition})")
        });
        let insert = self.insert(Some(all(absent)));
        if assignments.is_empty() {
            return insert;
        }
        let updates = conditions.iter().enumerate().map(|(index, condition)| {
    format!(
        "_hw_updated{index} as (\n  update {table} as {STORED} set {assignments}\n  from {batch} as {BATCH}\n  \
         where {condition} and {differs} returning 1)"
    )
});
        let counts = (0..conditions.len())
            .map(|index| format!(" + (select count(*) from _hw_updated{index})"));
        format!(
            "with {},\n_hw_inserted as (\n{insert} returning 1)\nselect (select count(*) from _hw_inserted){} as {WRITTEN}",
            joined(updates, ",\n"),
            counts.collect::<String>()
        )
    }

    /// Takes out of the staged batch each row that would only replace its twin.
    pub fn prune(&self, keyed: &Keyed) -> Vec<String> {
        let names = numbered("_hw_k", keyed.key.len());
        let twins = format!(
            "({}\nselect {} from _hw_keys where _hw_is_single and _hw_changed = 0) as {BATCH}",
            self.with_pairs(keyed, &[], None),
            list(&names),
        );
        let by_key = Keyed {
            predicates: Vec::new(),
            ..keyed.clone()
        };
        let incoming: Vec<_> = names.iter().map(|name| format!("{BATCH}.{name}")).collect();
        let delete = |matching: super::change::Matching| {
            format!(
                "delete from {} as {STORED}\nusing {twins}\nwhere {}",
                self.batch, matching.condition
            )
        };
        self.matchings(&by_key, &incoming)
            .into_iter()
            .map(delete)
            .collect()
    }

    /// The batch's keys, each once, as they can follow `from`, and their parts.
    pub(crate) fn distinct_keys(&self, keyed: &Keyed) -> (String, Vec<String>) {
        let names = numbered("_hw_k", keyed.key.len());
        let keys = format!(
            "(select distinct {} from {}) as {BATCH}",
            aliased(&keyed.key, &names),
            self.batch
        );
        (
            keys,
            names.iter().map(|name| format!("{BATCH}.{name}")).collect(),
        )
    }

    fn deletes(&self, keyed: &Keyed) -> Vec<String> {
        let (keys, incoming) = self.distinct_keys(keyed);
        let delete = |matching: super::change::Matching| {
            let conditions = all([&matching.condition].into_iter().chain(&keyed.filters));
            format!(
                "delete from {} as {STORED}\nusing {keys}\nwhere {conditions}",
                self.table
            )
        };
        self.matchings(keyed, &incoming)
            .into_iter()
            .map(delete)
            .collect()
    }
}
