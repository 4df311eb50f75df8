//! The statements that write a batch by its key. They work on any table, on both warehouses.

use super::{BATCH, Change, Keyed, Rule, STORED, aliased, all, numbered};

/// The column in which a statement of several writes counts their rows.
pub const WRITTEN: &str = "_hw_written";

impl Change<'_> {
    /// With `skips_unchanged`, a merge leaves alone the rows that it would not alter.
    ///
    /// ```sql
    /// delete from t using (select distinct id as _hw_k0 from batch) as b where t.id = b._hw_k0;
    /// insert into t (id, amount) select id, amount from batch
    /// ```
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
        self.dialect()
            .planner()
            .merge(self, keyed, &conditions, &differs)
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
