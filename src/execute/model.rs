//! Builds one model: the order of rendering, hooks, the write and the commit.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::finish::{Finish, run_script};
use super::increment::Increment;
use super::rebuild::Rebuild;
use super::{Job, Options, Outcome, Phase, Progress, Writer, with_writer};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::incremental::{Microbatch, Settings, Strategy};
use crate::plan::contract::Contract;
use crate::project::Node;
use crate::render::{Access, Hook, HookTime, Rendered, Rendering, Request};
use crate::sql::{Dialect, Relation, RelationKind, script};
use crate::time::TimeRange;
use crate::warehouse::{Column, ReadOptions, Table};

/// What a run does to a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    View,
    Table,
    /// An incremental model that has no table yet.
    FirstBuild,
    FullRefresh,
    Increment,
}

/// `existing` is what stands under the model's name now.
pub fn mode_of(node: &Node, existing: Option<RelationKind>, options: &Options) -> Mode {
    match node.materialized() {
        "view" => Mode::View,
        "incremental" if existing != Some(RelationKind::Table) => Mode::FirstBuild,
        "incremental" if options.force_refresh.contains(&node.name) => Mode::FullRefresh,
        "incremental"
            if node
                .config
                .flag("full_refresh")
                .unwrap_or(options.full_refresh) =>
        {
            Mode::FullRefresh
        }
        "incremental" => Mode::Increment,
        _ => Mode::Table,
    }
}

pub fn build(job: &Job) -> Result<Outcome> {
    let node = job.node();
    if let Some(error) = &node.error {
        return Err(error.clone());
    }
    if let Some(reason) = node.not_native() {
        return Err(Diagnostic::new(
            Kind::NotNative,
            format!("only dbt can build this model: {reason}"),
        )
        .at(node.place.clone())
        .hint("add --with-dbt to hand it to your dbt"));
    }
    with_writer(job, |writer, existing| {
        Build::start(job, writer, existing)?.run()
    })
}

struct Build<'a> {
    job: &'a Job<'a>,
    writer: &'a dyn Writer,
    existing: Option<Table>,
    mode: Mode,
    settings: Settings,
}

/// The model's select for one batch, and the context that it was rendered in.
pub(crate) struct Pass {
    pub rendering: Rendering,
    pub rendered: Rendered,
    pub period: Option<TimeRange>,
}

impl<'a> Build<'a> {
    fn start(job: &'a Job, writer: &'a dyn Writer, existing: Option<Table>) -> Result<Self> {
        let node = job.node();
        if existing
            .as_ref()
            .is_some_and(|table| table.kind == RelationKind::Other)
        {
            let table = job.relation().label(job.dialect());
            return Err(Diagnostic::new(
                Kind::NotNative,
                format!("{table} exists, and is neither an ordinary table nor a view"),
            )
            .hint("drop it, or build this model with dbt"));
        }
        let mode = mode_of(node, existing.as_ref().map(|table| table.kind), job.options);
        if mode == Mode::Increment && job.options.full_refresh {
            let place = node.place_of_config("full_refresh");
            job.note(format!(
                "ran incrementally, since it has full_refresh: false ({place}); --force-refresh={} overrides that",
                node.name
            ));
        }
        Ok(Self {
            job,
            writer,
            existing,
            mode,
            settings: Settings::of(node, job.dialect()),
        })
    }

    fn run(mut self) -> Result<Outcome> {
        let (job, writer) = (self.job, self.writer);
        let periods = self.periods()?;
        let first = self.render(periods.first().copied(), self.mode == Mode::Increment, None)?;
        // Said at the first build, or it would be the second that fails.
        if let Strategy::Custom(name) = &self.settings.strategy
            && job.node().is_incremental()
            && first.rendering.custom_strategy(name).is_none()
        {
            return Err(crate::plan::unknown_strategy(job.node(), name));
        }
        let mut finish = Finish::new(job, writer, &first.rendering)?;
        finish.is_new = self.existing.is_none();
        let has_hooks = finish.has_hooks_in_transaction();
        let pre_hooks = first.rendering.hooks(HookTime::Pre)?;
        let mut rebuild = Rebuild::new(job, writer, &self.settings, self.mode, has_hooks);
        if !pre_hooks.is_empty() || has_hooks {
            rebuild.measure_old(self.existing.as_ref())?;
        }
        if !pre_hooks.is_empty() {
            self.run_pre_hooks(&first.rendering, &pre_hooks)?;
            self.existing = job.session.table(job.relation())?;
        }
        job.send(&first.rendered.header)?;
        let later = periods.get(1..).unwrap_or_default();
        match (self.mode, &self.existing) {
            (Mode::View, existing) => {
                job.enter(Phase::Writing);
                verify_contract(job, &first.rendered.sql, None)?;
                writer.create_view(&first.rendered.sql, existing.as_ref())?;
                first.rendering.set_main_result("CREATE VIEW", 0);
                finish.run(&first.rendering, RelationKind::View, || Ok(()))?;
                Ok(Outcome {
                    message: format!(
                        "view {}",
                        if existing.is_some() {
                            "replaced"
                        } else {
                            "created"
                        }
                    ),
                    ..Outcome::default()
                })
            }
            (Mode::Increment, Some(table)) => {
                let mut increment = Increment::new(job, writer, &self.settings, table.clone());
                let mut pass = first;
                for (done, &period) in later.iter().enumerate() {
                    job.report(Progress::Batch {
                        number: done + 1,
                        of: periods.len(),
                    });
                    increment.write(&pass, false)?;
                    increment.check()?;
                    self.end_batch()?;
                    pass = self.render(Some(period), true, None)?;
                }
                increment.write(&pass, has_hooks)?;
                finish.run(&pass.rendering, RelationKind::Table, || increment.check())?;
                Ok(increment.outcome())
            }
            (Mode::Increment, None) => {
                Err(Diagnostic::refused("a pre-hook dropped the model's table")
                    .hint("run with --full-refresh"))
            }
            (_, existing) => {
                let built = rebuild.build(&first, existing.as_ref(), !later.is_empty())?;
                // The hooks must name the model's own table, and not the one that the periods were added to.
                let with_own_table = |last: Pass| Pass {
                    rendering: self.open(last.period, true, None),
                    ..last
                };
                let last = self
                    .add_periods(&built, later)?
                    .map_or(first, with_own_table);
                rebuild.install(&built, &last, existing.as_ref())?;
                finish.run(&last.rendering, RelationKind::Table, || {
                    rebuild.check_installed()
                })?;
                Ok(rebuild.outcome())
            }
        }
    }

    /// Empty unless the model is built by periods.
    fn periods(&self) -> Result<Vec<TimeRange>> {
        let node = self.job.node();
        if !node.is_incremental() || self.settings.strategy != Strategy::Microbatch {
            return Ok(Vec::new());
        }
        Microbatch::of(node)?.batches(
            node,
            self.mode == Mode::Increment,
            self.job.options.event_times,
            Timestamp::now(),
        )
    }

    /// Adds a microbatch model's later periods to the table that its first one made. Gives the last pass.
    fn add_periods(&self, built: &Relation, periods: &[TimeRange]) -> Result<Option<Pass>> {
        let job = self.job;
        let Some(table) = periods
            .first()
            .map(|_| job.session.table(built))
            .transpose()?
            .flatten()
        else {
            return Ok(None);
        };
        let mut increment = Increment::new(job, self.writer, &self.settings, table).unguarded();
        let mut last = None;
        for (done, &period) in periods.iter().enumerate() {
            job.report(Progress::Batch {
                number: done + 2,
                of: periods.len() + 1,
            });
            let pass = last.insert(self.render(Some(period), true, Some(built.clone()))?);
            increment.write(pass, false)?;
            self.end_batch()?;
        }
        Ok(last)
    }

    /// Where staging the next batch would commit this one anyway, commits it in good order.
    fn end_batch(&self) -> Result<()> {
        if self.job.dialect().has_transactional_ddl() {
            Ok(())
        } else {
            self.writer.commit(false)
        }
    }

    fn open(
        &self,
        period: Option<TimeRange>,
        incremental: bool,
        this: Option<Relation>,
    ) -> Rendering {
        let job = self.job;
        let session = Arc::clone(&job.session);
        let request = Request {
            access: if job.is_recording {
                Access::Read(session)
            } else {
                Access::Write(session)
            },
            incremental,
            full_refresh: job.options.full_refresh
                || job.options.force_refresh.contains(&job.node().name),
            is_full_select: false,
            batch: period,
            this,
            read_options: ReadOptions::default(),
        };
        job.renderer.open(job.model, request)
    }

    fn render(
        &self,
        period: Option<TimeRange>,
        incremental: bool,
        this: Option<Relation>,
    ) -> Result<Pass> {
        let job = self.job;
        job.enter(Phase::Rendering);
        let rendering = self.open(period, incremental, this);
        let rendered = rendering.select()?;
        if rendered
            .queries
            .iter()
            .any(|(sql, _)| !script::is_single_query(sql, job.dialect()))
        {
            self.writer.reclaim()?;
        }
        if script::statements(&rendered.sql, job.dialect()).len() != 1 {
            return Err(Diagnostic::project("a model must be exactly one select")
                .hint("move other statements to a hook"));
        }
        Ok(Pass {
            rendering,
            rendered,
            period,
        })
    }

    fn run_pre_hooks(&self, rendering: &Rendering, hooks: &[Hook]) -> Result<()> {
        let job = self.job;
        job.enter(Phase::Hooks);
        let (inside, outside): (Vec<_>, Vec<_>) =
            hooks.iter().partition(|hook| hook.in_transaction);
        let run = |hook: &Hook| {
            let sql = rendering.text(&hook.sql);
            sql.and_then(|sql| run_script(job.session.as_ref(), &sql))
                .map_err(|error| error.at(hook.place.clone()))
        };
        if !outside.is_empty() && job.dialect() == Dialect::Postgres {
            job.session.commit()?;
            outside.into_iter().try_for_each(run)?;
            self.writer.reclaim()?;
        } else if !outside.is_empty() {
            job.note(super::finish::SKIPPED_HOOKS);
        }
        inside.into_iter().try_for_each(run)?;
        self.writer.reclaim()
    }
}

/// The model's contract, if it has one and keeps it. `columns` saves a look at the select.
pub(crate) fn verify_contract<'a>(
    job: &'a Job,
    select: &str,
    columns: Option<&[Column]>,
) -> Result<Option<Contract<'a>>> {
    let Some(contract) = Contract::of(job.node(), job.dialect()) else {
        return Ok(None);
    };
    let describe = |select: &str| job.session.describe(select, &ReadOptions::default());
    let promised = describe(&contract.empty_select()?)?;
    match columns {
        Some(columns) => contract.verify(&promised, columns)?,
        None => contract.verify(&promised, &describe(select)?)?,
    }
    Ok(Some(contract))
}
