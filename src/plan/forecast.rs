//! What the next run would do, as single queries that only read.

use super::census::CensusQuery;
use super::survey::Survey;
use super::{Change, Plan, Profile, Rule, UNSTAGED_BATCH, enclosed};
use crate::sql::Dialect;

/// A batch that each query selects for itself, since a reader may have no temporary tables.
pub struct Unstaged {
    /// The CTEs that define `UNSTAGED_BATCH`, and what is known of it.
    pub(super) ctes: Vec<String>,
}

impl Unstaged {
    pub fn new(select: &str, dialect: Dialect) -> Self {
        let select = enclosed(select);
        if dialect == Dialect::Snowflake {
            return Self {
                ctes: vec![format!("{UNSTAGED_BATCH} as {select}")],
            };
        }
        // Postgres may take a select for one row that gives a million, and then read the table once for each. The
        // second branch gives no rows and is taken for a thousand, which rules that out.
        let batch = format!(
            "{UNSTAGED_BATCH} as not materialized (\n  select * from _hw_select union all\n  \
             select _hw_select.* from regexp_split_to_table('1', ',') as _hw_none left join _hw_select on false \
             where _hw_none <> '1')"
        );
        Self {
            ctes: vec![format!("_hw_select as materialized {select}"), batch],
        }
    }
}

pub struct Forecast<'a> {
    plan: &'a Plan,
    stored: String,
    profile: Profile,
    unstaged: Unstaged,
}

impl<'a> Forecast<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let survey = plan.survey(false);
        let select = survey
            .as_ref()
            .map_or(&plan.select, |survey| &survey.select);
        let (profile, facts) = Profile::unmeasured(plan, survey.as_ref());
        let parts = survey.iter().flat_map(Survey::ctes);
        let ctes = parts
            .chain(Unstaged::new(select, plan.layout.dialect).ctes)
            .chain(facts)
            .collect();
        Self {
            plan,
            stored: plan.layout.as_altered(&plan.table.relation),
            profile,
            unstaged: Unstaged { ctes },
        }
    }

    /// `whole_table` also counts the table, and searches it for duplicates.
    pub fn census(&self, whole_table: bool) -> CensusQuery<'_> {
        let (plan, change) = (self.plan, self.change());
        CensusQuery {
            change,
            grains: &plan.grains,
            unstaged: Some(&self.unstaged),
            whole_table: whole_table.then(|| plan.searches()),
            tries_one_to_one: change.dialect() == Dialect::Postgres
                && plan.grains_at_risk(&self.profile, true).is_empty(),
        }
    }

    pub fn rekey_query(&self) -> Option<String> {
        self.plan.rekey_query(self.change(), Some(&self.unstaged))
    }

    pub fn unstaged(&self) -> &Unstaged {
        &self.unstaged
    }

    pub fn change(&self) -> Change<'_> {
        // What a macro does with the batch is unknown, so only what is there now is counted.
        static NOTHING_STAYS: Rule = Rule::Sweep {
            conditions: Vec::new(),
        };
        let plan = self.plan;
        let rule = if plan.custom_macro.is_some() {
            &NOTHING_STAYS
        } else {
            &plan.rule
        };
        Change {
            layout: &plan.layout,
            rule,
            table: &self.stored,
            batch: UNSTAGED_BATCH,
            profile: &self.profile,
        }
    }
}
