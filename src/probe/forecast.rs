//! What the next run would do, as single queries that only read.

use crate::plan::survey::Survey;
use crate::plan::{Change, Plan, Profile, Rule, UNSTAGED_BATCH, Unstaged};
use crate::probe::census::CensusQuery;
use crate::sql::Dialect;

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
