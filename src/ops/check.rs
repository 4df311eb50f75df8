//! The dry run: what the next run would insert, update and delete, and the duplicates that it would leave.

use std::sync::Arc;

use serde::Serialize;

use super::built_model::tuned;
use super::{Branch, Preview, Workspace};
use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::execute::{Mode, Options, mode_of};
use crate::guard;
use crate::incremental::{Grain, GrainSource, Settings};
use crate::plan::{
    BatchStats, Change, Layout, Plan, Rule, UNSTAGED_BATCH, Unstaged, enclosed, readable_grains,
};
use crate::probe::counts::{ChangeCounts, Counts, CountsQuery, Duplicates, sample_query};
use crate::probe::dry_run::DryRun;
use crate::probe::rekey::RekeyQuery;
use crate::project::NodeId;
use crate::render::HookTime;
use crate::sql::{Dialect, RelationKind};
use crate::warehouse::{Cancel, Column, ReadOptions, Reply, Session, Table};
use crate::words::{count, grouped};

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Columns to try as the key, in place of the model's grains.
    pub by: Vec<String>,
    /// Those of the run to foresee.
    pub options: Options,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Clean,
    Duplicates,
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct Checked {
    pub name: String,
    pub verdict: Verdict,
    pub mode: Option<Mode>,
    /// `None` after an error, and where a project's macro does the writing.
    #[serde(flatten)]
    pub counts: Option<Counts>,
    pub rows_after: Option<u64>,
    /// Those of the grain that has the most.
    pub duplicate_keys: DuplicateKeys,
    pub grains: Vec<CheckedGrain>,
    /// A guard other than that on duplicates would refuse the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Diagnostic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_to_scan: Option<u64>,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Diagnostic>,
    /// The query that gave the counts.
    #[serde(skip)]
    pub query: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DuplicateKeys {
    pub in_batch: u64,
    pub in_table: u64,
    pub after_run: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct CheckedGrain {
    #[serde(flatten)]
    pub duplicates: Duplicates,
    pub likely_cause: Option<String>,
    /// Rows that hold the first of its keys.
    pub sample: Option<Sample>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Sample {
    pub columns: Vec<String>,
    pub rows: Vec<SampleRow>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SampleRow {
    /// `table` or `batch`.
    pub from: &'static str,
    pub values: Vec<Option<String>>,
}

impl Checked {
    /// `3 rows in the batch: 1 to insert, 1 to update, 1 unchanged, 0 to delete; 4 afterwards`.
    pub fn summary(&self) -> Option<String> {
        let (counts, after) = (self.counts?, grouped(self.rows_after?));
        let [insert, update, unchanged, delete] = [
            counts.insert,
            counts.update,
            counts.unchanged,
            counts.delete,
        ]
        .map(grouped);
        let rows = count(counts.batch_rows, "row");
        Some(match self.mode? {
            Mode::Increment => format!(
                "{rows} in the batch: {insert} to insert, {update} to update, {unchanged} unchanged, {delete} to delete; {after} afterwards"
            ),
            Mode::FullRefresh => format!("a full refresh: {rows} in place of {delete}"),
            _ => format!("a first build: {rows}"),
        })
    }
}

impl Sample {
    /// Whether the rows disagree in a column.
    pub fn differs_in(&self, column: usize) -> bool {
        self.rows
            .windows(2)
            .any(|pair| pair[0].values.get(column) != pair[1].values.get(column))
    }

    /// Adds rows by their columns' names, since the table and the batch may order them differently.
    fn add(&mut self, from: &'static str, reply: &Reply, dialect: Dialect) {
        let names: Vec<_> = reply
            .fields
            .iter()
            .map(|field| dialect.display_name(&field.name))
            .collect();
        if self.columns.is_empty() {
            self.columns.clone_from(&names);
        }
        let positions: Vec<_> = self
            .columns
            .iter()
            .map(|column| names.iter().position(|name| name == column))
            .collect();
        let values = |row| {
            positions
                .iter()
                .map(|&at| reply.cell(row, at?).map(str::to_owned))
                .collect()
        };
        self.rows.extend((0..reply.rows.len()).map(|row| SampleRow {
            from,
            values: values(row),
        }));
    }
}

pub fn check_all(
    workspace: &Workspace,
    models: &[NodeId],
    request: &Request,
    cancel: &Cancel,
) -> Result<Vec<Checked>> {
    workspace.in_parallel(models, cancel, |session, &id| {
        check(workspace, session, id, request)
    })
}

/// Only reads, so it works for a role that can only select, and on a replica.
pub fn check(
    workspace: &Workspace,
    session: &Arc<dyn Session>,
    id: NodeId,
    request: &Request,
) -> Checked {
    let node = &workspace.project()[id];
    let mut checked = Checked {
        name: node.name.clone(),
        verdict: Verdict::Clean,
        mode: None,
        counts: None,
        rows_after: None,
        duplicate_keys: DuplicateKeys::default(),
        grains: Vec::new(),
        refusal: None,
        bytes_to_scan: None,
        notes: Vec::new(),
        error: None,
        query: None,
    };
    if let Err(error) = ModelCheck::start(workspace, session, id, request)
        .and_then(|dry_run| dry_run.fill(&mut checked))
    {
        (checked.verdict, checked.error) =
            (Verdict::Error, Some(super::locate::locate(node, error)));
    }
    checked
}

struct ModelCheck<'a> {
    workspace: &'a Workspace,
    session: &'a dyn Session,
    id: NodeId,
    request: &'a Request,
    settings: Settings,
    mode: Mode,
    table: Option<Table>,
    preview: Preview,
    options: ReadOptions,
}

impl<'a> ModelCheck<'a> {
    fn start(
        workspace: &'a Workspace,
        session: &'a Arc<dyn Session>,
        id: NodeId,
        request: &'a Request,
    ) -> Result<Self> {
        let node = &workspace.project()[id];
        if let Some(reason) = node.not_native() {
            return Err(Diagnostic::new(
                Kind::NotNative,
                format!("its run cannot be foreseen: {reason}"),
            ));
        }
        let table = session
            .table(&node.relation)?
            .filter(|table| table.kind == RelationKind::Table);
        let mode = mode_of(
            node,
            table.as_ref().map(|table| table.kind),
            &request.options,
        );
        let branch = if mode == Mode::Increment {
            Branch::Incremental
        } else {
            Branch::Full
        };
        let preview = workspace.preview_between(
            Some(session),
            id,
            branch,
            None,
            request.options.event_times,
        )?;
        let settings = tuned(workspace.dialect(), &preview.read_options.settings);
        let options = ReadOptions {
            settings,
            timeout: preview.read_options.timeout,
        };
        Ok(Self {
            workspace,
            session: session.as_ref(),
            id,
            request,
            settings: Settings::of(node, workspace.dialect()),
            mode,
            table,
            preview,
            options,
        })
    }

    fn fill(&self, checked: &mut Checked) -> Result<()> {
        checked.mode = Some(self.mode);
        for (time, name) in [(HookTime::Pre, "pre"), (HookTime::Post, "post")] {
            if !self.preview.rendering.hooks(time)?.is_empty() {
                checked.notes.push(format!(
                    "its {name}-hooks were not run, and may change this answer"
                ));
            }
        }
        let columns = self.describe(&self.preview.rendered.sql)?;
        match self.table.as_ref().filter(|_| self.mode == Mode::Increment) {
            Some(table) => self.increment(table, &columns, checked),
            None => self.rebuild(&columns, checked),
        }
    }

    fn increment(&self, table: &Table, columns: &[Column], checked: &mut Checked) -> Result<()> {
        let Preview {
            rendering,
            rendered,
            period,
            ..
        } = &self.preview;
        let mut plan = Plan::new(
            &self.workspace.renderer,
            self.id,
            rendering,
            rendered,
            table,
            columns,
            *period,
        )?;
        plan.grains = self.asked_grain().map_or(plan.grains, |grain| vec![grain]);
        plan.keep_grains(|select| self.describe(select))?;
        checked.notes.append(&mut plan.notes);
        let dry_run = DryRun::new(&plan);
        let counted = self.count_changes(&dry_run.count_changes(true), checked)?;
        if let Some(name) = &plan.custom_macro {
            checked.notes.push(format!(
                "the macro `{name}` writes this model, so what it inserts and updates cannot be foreseen"
            ));
            (checked.counts, checked.rows_after) = (None, None);
        } else if guard::may_be_rekeyed(&counted.counts)
            && let Some(query) = dry_run.rekey_query()
        {
            checked.refusal = guard::rekeyed(
                RekeyQuery::read(&self.read(&query)?),
                &checked.name,
                &self.settings,
            )
            .err();
        }
        Ok(())
    }

    /// A first build or a full refresh: the batch against nothing.
    fn rebuild(&self, columns: &[Column], checked: &mut Checked) -> Result<()> {
        let layout = Layout::of(columns, self.workspace.dialect());
        let grains = self.asked_grain().map_or_else(
            || Grain::all(self.workspace.project(), self.id, &self.settings),
            |grain| vec![grain],
        );
        let grains = readable_grains(
            grains,
            &layout,
            |select| self.describe(select),
            &mut checked.notes,
        )?;
        let nothing = format!("(select * from {UNSTAGED_BATCH} where false)");
        let change = Change {
            layout: &layout,
            rule: &Rule::Append,
            table: &nothing,
            batch: UNSTAGED_BATCH,
            stats: &BatchStats::default(),
        };
        let unstaged = Unstaged::new(&self.preview.rendered.sql, layout.dialect);
        let query = CountsQuery {
            change,
            grains: &grains,
            unstaged: Some(&unstaged),
            whole_table: None,
            tries_one_to_one: false,
        };
        let counts = self.count_changes(&query, checked)?.counts;
        if let Some(table) = &self.table {
            let delete = self
                .read(&format!("select count(*) from {}", table.relation))?
                .count_or_zero(0, 0);
            checked.counts = Some(Counts { delete, ..counts });
        }
        Ok(())
    }

    fn count_changes(&self, query: &CountsQuery, checked: &mut Checked) -> Result<ChangeCounts> {
        let sql = checked.query.insert(query.sql());
        checked.bytes_to_scan = self.session.scan_estimate(&self.preview.rendered.sql)?;
        let counted = query.read(&self.read(sql)?);
        checked.counts = Some(counted.counts);
        checked.rows_after = Some(
            (counted.stored_rows + counted.counts.insert).saturating_sub(counted.counts.delete),
        );
        for duplicates in &counted.duplicates {
            let keys = &mut checked.duplicate_keys;
            keys.in_batch = keys.in_batch.max(duplicates.in_batch);
            keys.in_table = keys.in_table.max(duplicates.in_table);
            keys.after_run = keys.after_run.max(duplicates.after_run);
            let likely_cause = duplicates.any().then(|| {
                guard::likely_cause(duplicates, &self.settings, self.mode != Mode::Increment)
            });
            checked.grains.push(CheckedGrain {
                duplicates: duplicates.clone(),
                likely_cause,
                sample: self.sample(duplicates)?,
            });
        }
        if checked.duplicate_keys != DuplicateKeys::default() {
            checked.verdict = Verdict::Duplicates;
        }
        if query.grains.is_empty() {
            checked
                .notes
                .push("no merge key or unique test says what must be unique; --by COLS tries some columns".into());
        }
        Ok(counted)
    }

    fn sample(&self, duplicates: &Duplicates) -> Result<Option<Sample>> {
        let Some(key) = duplicates.keys.first() else {
            return Ok(None);
        };
        let dialect = self.workspace.dialect();
        let table = self
            .table
            .as_ref()
            .filter(|_| key.in_table > 0)
            .map(|table| ("table", table.relation.to_string()));
        let mut sample = Sample::default();
        for (from, rows) in table
            .into_iter()
            .chain([("batch", enclosed(&self.preview.rendered.sql))])
        {
            match self.read(&sample_query(&duplicates.grain, key, &rows, dialect)) {
                Ok(reply) => sample.add(from, &reply, dialect),
                // The grain may read a column that only the other side has.
                Err(error) if error.kind == Kind::Database => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(sample))
    }

    fn asked_grain(&self) -> Option<Grain> {
        (!self.request.by.is_empty())
            .then(|| Grain::of_key(self.request.by.clone(), GrainSource::Request, None))
    }

    fn describe(&self, select: &str) -> Result<Vec<Column>> {
        self.session.describe(select, &self.preview.read_options)
    }

    fn read(&self, query: &str) -> Result<Reply> {
        self.session.read(query, &self.options)
    }
}
