//! The rows that a change takes away and brings, as CTEs that need no temporary table.

use std::collections::BTreeSet;

use crate::incremental::Grain;
use crate::plan::change::Matching;
use crate::plan::layout::MappedColumn;
use crate::plan::{
    BATCH, Change, Keyed, Rule, STORED, Unstaged, aliased, all, count_if, joined, list,
    materialized, numbered,
};
use crate::sql::{expression, token};

impl Change<'_> {
    /// `with`, the batch if it is not staged, and `ctes`.
    pub(crate) fn with_batch(&self, unstaged: Option<&Unstaged>, ctes: &str) -> String {
        let batch = unstaged
            .iter()
            .flat_map(|unstaged| &unstaged.ctes)
            .map(String::as_str);
        format!("with {}", joined(batch.chain([ctes]), ",\n"))
    }

    /// Defines `_hw_pairs`, each row of the batch beside each stored row that it matches, and
    /// `_hw_keys`, their counts by key. Only a key's first row is matched, so that two groups never
    /// multiply.
    ///
    /// ```sql
    /// with _hw_ranked as (…), _hw_pairs as (select … from _hw_ranked left join t on …),
    /// _hw_keys as (select id, count(…) as _hw_matched, … from _hw_pairs group by id)
    /// ```
    pub(crate) fn with_pairs(
        &self,
        keyed: &Keyed,
        grains: &[Grain],
        unstaged: Option<&Unstaged>,
    ) -> String {
        // Rows of one key that differ in what the predicates read may match different stored rows.
        let read_by_predicates = self.batch_columns_in_predicates(keyed);
        let key = list(keyed.key.iter().chain(&read_by_predicates));
        let is_ranked = !self.stats.has_unique_keys;
        let rank = if is_ranked {
            format!("row_number() over (partition by {key} order by {key})")
        } else {
            "1".into()
        };
        let names = numbered("_hw_k", keyed.key.len());
        let incoming = self.key_of(keyed, BATCH);
        let is_match = format!("{STORED}._hw_is_stored is not null");
        let mut columns = vec![
            aliased(&incoming, &names),
            format!("{is_match} as _hw_is_match"),
            format!("{is_match} and {} as _hw_differs", self.differs(keyed)),
        ];
        let predicate_names = numbered("_hw_p", read_by_predicates.len());
        let predicate_values = read_by_predicates.iter().zip(&predicate_names);
        columns
            .extend(predicate_values.map(|(column, name)| format!("{BATCH}.{column} as {name}")));
        for (position, mapped) in self.columns_in(grains) {
            let stored = format!("{STORED}.{}", self.layout.name(mapped));
            let incoming = self.layout.incoming(mapped, BATCH);
            let is_overwritten = self.overwritten(keyed).any(|other| other == mapped);
            let after = if is_overwritten {
                incoming
            } else {
                format!("case when {is_match} then {stored} else {incoming} end")
            };
            columns.push(format!(
                "{stored} as _hw_old{position}, {after} as _hw_new{position}"
            ));
        }
        let matchings = self.matchings(keyed, &incoming);
        let recent = self.recent_first(keyed);
        let pair = |table, matching: &Matching, rows: &str| {
            let candidates =
                Change { table, ..*self }.candidates(keyed, matching, "true as _hw_is_stored");
            let condition = &matching.condition;
            format!(
                "  select {}\n  from _hw_ranked as {BATCH}\n  left join {candidates}\n    on {condition}\n  where {rows}",
                list(&columns)
            )
        };
        let firsts = matchings.iter().enumerate().map(|(index, matching)| {
            let table = if index == 0 && recent.is_some() {
                "_hw_candidates"
            } else {
                self.table
            };
            pair(
                table,
                matching,
                &format!("{BATCH}._hw_rank < 2 and {}", matching.rows),
            )
        });
        let never = Matching {
            rows: format!("{BATCH}._hw_rank > 1"),
            condition: "false".into(),
            among: None,
        };
        let pairs = firsts.chain(is_ranked.then(|| pair(self.table, &never, &never.rows)));
        let matched = count_if("_hw_is_match");
        let unmatched = count_if("not _hw_is_match");
        let ctes = format!(
            "{recent}_hw_ranked as (select *, {rank} as _hw_rank from {batch}),\n\
             _hw_pairs as {materialized}(\n{pairs}),\n\
             _hw_keys as (\n  select {names}, {matched} as _hw_matched, {unmatched} as _hw_unmatched, {changed} as _hw_changed,\n    \
             {unmatched} + least({matched}, 1) as _hw_arriving, {matched} = 1 and {unmatched} = 0 as _hw_is_single\n  \
             from _hw_pairs group by {groups})",
            groups = list(names.iter().chain(&predicate_names)),
            recent = recent.as_deref().unwrap_or_default(),
            batch = self.batch,
            materialized = materialized(self.dialect()),
            pairs = joined(pairs, "\n  union all\n"),
            names = list(&names),
            changed = count_if("_hw_differs"),
        );
        self.with_batch(unstaged, &ctes)
    }

    /// The quoted columns that the predicates read from the batch.
    fn batch_columns_in_predicates(&self, keyed: &Keyed) -> Vec<String> {
        let mut names = BTreeSet::new();
        for predicate in &keyed.predicates {
            let tokens: Vec<_> = token::code(predicate, self.dialect()).collect();
            let of_batch = tokens
                .windows(3)
                .filter(|it| it[0].is(BATCH) && it[1].is("."));
            names.extend(
                of_batch
                    .filter_map(|it| Some(self.layout.name(self.layout.column_of(it[2].text)?))),
            );
        }
        names.into_iter().collect()
    }

    /// Counts the stored rows that several rows of the batch match, where the predicates read the
    /// batch, so that the key alone cannot tell.
    pub(super) fn contested_by_predicates(&self, keyed: &Keyed) -> Option<String> {
        if self.stats.has_unique_keys || self.batch_columns_in_predicates(keyed).is_empty() {
            return None;
        }
        let key = list(&keyed.key);
        let Change { table, batch, .. } = self;
        let matchings = self.matchings(keyed, &self.key_of(keyed, BATCH));
        let counts = matchings.into_iter().map(|matching| {
            format!(
                "select 1 as one from (\n  \
                 select *, row_number() over (partition by {key} order by {key}) as _hw_nth\n  \
                 from {table} as t) as {STORED}\n\
                 join {batch} as {BATCH} on {} group by {}, _hw_nth having count(*) > 1",
                matching.condition,
                list(self.key_of(keyed, STORED)),
            )
        });
        Some(format!(
            "select count(*) from ({}) as contested",
            joined(counts, " union all ")
        ))
    }

    /// Defines `_hw_candidates`: the recent rows, and the one older row of each key that is not
    /// among them.
    fn recent_first(&self, keyed: &Keyed) -> Option<String> {
        if !keyed.predicates.is_empty() {
            return None;
        }
        let Matching {
            condition, among, ..
        } = self.first_try(keyed)?;
        let table = self.table;
        let recent = among?.narrow(&format!("select * from {table} as {STORED} where true"));
        // The limit keeps the probe of the key's index from becoming a scan of the table.
        Some(format!(
            "_hw_tried as materialized ({recent}),\n\
             _hw_candidates as (\n  select * from _hw_tried union all\n  \
             select older.* from (\n    select distinct on ({key}) * from {} as {BATCH}\n    \
             where not exists (select from _hw_tried as {STORED} where {condition})) as {BATCH},\n  \
             lateral (select * from {table} as {STORED} where {condition} limit 1) as older),\n",
            self.batch,
            key = list(&keyed.key),
        ))
    }

    /// The batch's rows as the table would store them, in the columns that a grain reads.
    pub(super) fn incoming_rows(&self, grain: &Grain) -> String {
        self.projection(
            grain,
            |_, mapped| self.layout.incoming(mapped, BATCH),
            &format!("{} as {BATCH}", self.batch),
        )
    }

    /// The stored rows that are deleted or overwritten.
    pub(super) fn going_rows(&self, grain: &Grain) -> Option<String> {
        match self.rule {
            Rule::Append => None,
            Rule::Keyed(_) => Some(self.projection(
                grain,
                |at, _| format!("_hw_old{at}"),
                "_hw_pairs where _hw_is_match",
            )),
            Rule::Sweep { conditions } => Some(format!(
                "(select * from {} as {STORED} where {})",
                self.table,
                all(conditions)
            )),
        }
    }

    /// The rows that are there afterwards in their place, and the new ones.
    pub(super) fn coming_rows(&self, grain: &Grain) -> String {
        match self.rule {
            Rule::Keyed(Keyed {
                updates: Some(_), ..
            }) => self.projection(grain, |at, _| format!("_hw_new{at}"), "_hw_pairs"),
            _ => self.incoming_rows(grain),
        }
    }

    fn projection(
        &self,
        grain: &Grain,
        value: impl Fn(usize, &MappedColumn) -> String,
        from: &str,
    ) -> String {
        let columns = self.columns_in(std::slice::from_ref(grain));
        let columns = columns.into_iter().map(|(position, mapped)| {
            format!(
                ", {} as {}",
                value(position, mapped),
                self.layout.name(mapped)
            )
        });
        format!(
            "(select 1 as _hw_one{} from {from})",
            columns.collect::<String>()
        )
    }

    /// The columns that the grains read, with their positions.
    fn columns_in(&self, grains: &[Grain]) -> Vec<(usize, &MappedColumn)> {
        let expressions = grains
            .iter()
            .flat_map(|grain| grain.columns.iter().chain(&grain.condition));
        let names: Vec<_> = expressions
            .flat_map(|sql| expression::names(sql, self.dialect()))
            .collect();
        self.layout
            .columns
            .iter()
            .enumerate()
            .filter(|(_, mapped)| names.contains(&mapped.column.name))
            .collect()
    }
}
