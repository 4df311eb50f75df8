//! What the next run would do, as single queries that only read.

use crate::plan::watermark_scan::WatermarkScan;
use crate::plan::{BatchStats, Change, Plan, Rule, UNSTAGED_BATCH, Unstaged};
use crate::probe::counts::CountsQuery;
use crate::sql::Dialect;

pub struct DryRun<'a> {
    plan: &'a Plan,
    stored: String,
    stats: BatchStats,
    unstaged: Unstaged,
}

impl<'a> DryRun<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let watermark_scan = plan.watermark_scan(false);
        let select = watermark_scan
            .as_ref()
            .map_or(&plan.select, |watermark_scan| &watermark_scan.select);
        let (stats, facts) = BatchStats::unmeasured(plan, watermark_scan.as_ref());
        let parts = watermark_scan.iter().flat_map(WatermarkScan::ctes);
        let ctes = parts
            .chain(Unstaged::new(select, plan.layout.dialect).ctes)
            .chain(facts)
            .collect();
        Self {
            plan,
            stored: plan.layout.as_altered(&plan.table.relation),
            stats,
            unstaged: Unstaged { ctes },
        }
    }

    /// `whole_table` also counts the table, and searches it for duplicates.
    pub fn count_changes(&self, whole_table: bool) -> CountsQuery<'_> {
        let (plan, change) = (self.plan, self.change());
        CountsQuery {
            change,
            grains: &plan.grains,
            unstaged: Some(&self.unstaged),
            whole_table: whole_table.then(|| plan.searches()),
            tries_one_to_one: change.dialect() == Dialect::Postgres
                && plan.grains_at_risk(&self.stats, true).is_empty(),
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
            stats: &self.stats,
        }
    }
}
