//! Writing on Postgres, where a model is one transaction.

mod attachments;
mod backup;
mod hooks;
mod in_place;
mod locks;
mod swap;
mod views;

use std::cell::{Cell, RefCell};

use attachments::{Attachments, Part};

use crate::diagnostic::{Diagnostic, Kind, Result};
use crate::execute::Job;
use crate::execute::backup::{Record, fingerprint};
use crate::execute::writer::{TableSpec, WriteAdapter, Writer};
use crate::plan::create::Grant;
use crate::plan::{Alteration, enclosed};
use crate::sql::{Dialect, Relation, RelationKind};
use crate::warehouse::{Session, Table};

const DIALECT: Dialect = Dialect::Postgres;
const LONGEST_NAME: usize = 63;

pub struct PostgresWriter<'a> {
    job: &'a Job<'a>,
    /// What the old table had, to be made again before the commit unless a hook has done so.
    owed: RefCell<Vec<Part>>,
    /// What the old table had and the new one has too, which a hook may yet make again.
    standing: RefCell<Vec<Part>>,
    /// The temporary tables that this transaction has made.
    staged: RefCell<Vec<String>>,
    /// It was committed and cleared, so there is nothing to release.
    is_done: Cell<bool>,
    /// A hook has run since repeated parts were last looked for.
    has_run_hooks: Cell<bool>,
}

impl<'a> PostgresWriter<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self {
            job,
            owed: RefCell::default(),
            standing: RefCell::default(),
            staged: RefCell::default(),
            is_done: Cell::new(false),
            has_run_hooks: Cell::new(false),
        }
    }

    fn inspect(&self, relation: &Relation) -> Result<Attachments> {
        attachments::inspect(self.job.session.as_ref(), relation, false)
    }

    /// For a relation whose views we have locked, so that their definitions can be read too.
    fn inspect_locked(&self, relation: &Relation) -> Result<Attachments> {
        attachments::inspect(self.job.session.as_ref(), relation, true)
    }

    fn alter_with(
        &self,
        table: &Table,
        alterations: &[Alteration],
        statement: impl Fn(&Alteration) -> String,
    ) -> Result<()> {
        let columns: Vec<_> = alterations.iter().map(Alteration::column).collect();
        let alter = || self.job.send(alterations.iter().map(&statement)).map(drop);
        self.exclusively(|| self.around_views(&table.relation, Some(&columns), alter))
    }

    /// The name of a helper relation beside the model's, which never outlives the transaction.
    fn helper(&self, purpose: &str) -> Relation {
        self.job.relation().sibling(format!(
            "_hw_{purpose}_{}",
            fingerprint(self.job.relation())
        ))
    }
}

impl Writer for PostgresWriter<'_> {
    fn claim(&self) -> Result<Option<Table>> {
        let name = &self.job.relation().name;
        if name.len() > LONGEST_NAME {
            return Err(Diagnostic::project(format!(
                "`{name}` is longer than Postgres' {LONGEST_NAME} bytes"
            ))
            .hint("set a shorter `alias`"));
        }
        self.job.session.begin()?;
        self.lock_model()
    }

    fn reclaim(&self) -> Result<()> {
        if self.holds_model()? {
            Ok(())
        } else {
            self.claim().map(drop)
        }
    }

    fn stage(&self, name: &str, select: &str, has_same_columns: bool) -> (String, Vec<String>) {
        let (table, select) = (format!("pg_temp._hw_{name}"), enclosed(select));
        let mut staged = self.staged.borrow_mut();
        let create = format!("create temporary table {table} on commit drop as {select}");
        // Each table made holds its locks until the commit, so a long series of batches reuses one.
        let statements = match staged.contains(&table) {
            true if has_same_columns => vec![
                format!("truncate {table}"),
                format!("insert into {table} {select}"),
            ],
            true => vec![format!("drop table {table}"), create],
            false => vec![create],
        };
        staged.push(table.clone());
        (table, statements)
    }

    fn build(&self, spec: &TableSpec, old: Option<&Table>) -> Result<(Relation, u64)> {
        let job = self.job;
        let built = if old.is_some() {
            self.helper("new")
        } else {
            job.relation().clone()
        };
        let unlogged = if job.node().config.flag("unlogged") == Some(true) {
            "unlogged "
        } else {
            ""
        };
        let select = enclosed(spec.select);
        let mut statements = Vec::new();
        if let Some(contract) = &spec.contract {
            // A named key is an index, whose name the old table must give up first.
            let taken = |name: &String| {
                old.is_some_and(|old| old.indexes.iter().any(|index| index.name == *name))
            };
            statements.extend(contract.constraint_names().filter(taken).map(|name| {
                format!(
                    "alter index {} rename to \"{}\"",
                    built.sibling(name),
                    uuid::Uuid::new_v4().simple()
                )
            }));
            let columns = contract.column_list();
            statements.push(format!(
                "create {unlogged}table {built} {}",
                contract.definition()?
            ));
            statements.push(format!(
                "insert into {built} ({columns})\nselect {columns} from {select} as model_subq"
            ));
        } else {
            statements.push(format!("create {unlogged}table {built} as {select}"));
        }
        let rows = job.send(statements)?.affected;
        Ok((built, rows))
    }

    fn install(
        &self,
        built: &Relation,
        spec: &TableSpec,
        old: Option<&Table>,
        record: Option<&Record>,
    ) -> Result<()> {
        old.map_or(Ok(()), |old| self.replace(old, built, Some(spec), record))
    }

    fn create_view(&self, select: &str, old: Option<&Table>) -> Result<()> {
        let create = |name: &Relation| {
            self.job
                .send([format!("create view {name} as {}", enclosed(select))])
                .map(drop)
        };
        let Some(old) = old else {
            return create(self.job.relation());
        };
        if old.kind == RelationKind::View && self.redefine_view(&old.relation, select)? {
            return Ok(());
        }
        let built = self.helper("new");
        create(&built)?;
        self.replace(old, &built, None, None)
    }

    fn alter(&self, table: &Table, alterations: &[Alteration]) -> Result<()> {
        self.alter_with(table, alterations, |alteration| {
            alteration.statement(&table.relation, DIALECT)
        })
    }

    fn keep(&self, table: &Table, record: &Record) -> Result<()> {
        self.keep_copy(&table.relation, record)
    }

    fn grants(&self) -> Result<Vec<Grant>> {
        let reply = self.job.send([format!(
            "select acl.privilege_type, coalesce(grantee.rolname, 'public')\n\
             from pg_class, aclexplode(relacl) as acl left join pg_roles as grantee on grantee.oid = acl.grantee\n\
             where pg_class.oid = {} and acl.grantee <> relowner and acl.grantor = relowner",
            oid(self.job.relation())
        )])?;
        Ok((0..reply.rows.len())
            .filter_map(|row| {
                Some((
                    reply.cell(row, 0)?.to_owned(),
                    reply.cell(row, 1)?.to_owned(),
                ))
            })
            .collect())
    }

    fn begin_writes(&self) -> Result<()> {
        Ok(())
    }

    fn before_hook(&self, sql: &str) -> Result<()> {
        self.has_run_hooks.set(true);
        self.make_way_for(sql)
    }

    fn after_hooks(&self) -> Result<()> {
        self.drop_repeated_parts()
    }

    fn commit(&self, is_last: bool) -> Result<()> {
        self.drop_repeated_parts()?;
        self.make_owed_parts()?;
        let commit = || {
            if is_last {
                // Behind a transaction pooler, this is the last moment at which the server's session is ours.
                self.job.session.reset()?;
            }
            self.job.session.commit()
        };
        self.giving_way_to_dbt(commit)
            .map_err(|error| match error.kind {
                Kind::Connection => {
                    error.note("this was at the commit, so the table is wholly old or wholly new")
                }
                _ => error,
            })?;
        self.is_done.set(is_last);
        Ok(())
    }

    fn release(&self, error: Option<&mut Diagnostic>) {
        if self.is_done.get() {
            return;
        }
        // A session that cannot do this is dead, and the server has done it.
        let _ = self
            .job
            .session
            .rollback()
            .and_then(|()| self.job.session.reset());
        if let Some(error) =
            error.filter(|error| error.kind == Kind::Locked && error.code.is_some())
        {
            self.name_blocker(error);
        }
    }
}

impl WriteAdapter for super::Postgres {
    fn writer<'a>(&self, job: &'a Job<'a>) -> Box<dyn Writer + 'a> {
        Box::new(PostgresWriter::new(job))
    }

    fn batch_writer<'a>(
        &self,
        job: &'a Job<'a>,
        writer: &'a dyn Writer,
    ) -> Box<dyn crate::execute::BatchWriter + 'a> {
        Box::new(super::batch::PostgresBatchWriter::new(job, writer))
    }

    fn attached_to(&self, session: &dyn Session, relation: &Relation) -> Result<Vec<String>> {
        Ok(attachments::inspect(session, relation, false)?.labels())
    }

    fn dependents(
        &self,
        session: &dyn Session,
        relation: &Relation,
    ) -> Result<Vec<(Relation, String)>> {
        let found = attachments::inspect(session, relation, false)?;
        let all = found
            .views
            .into_iter()
            .chain(found.referrers)
            .chain(found.obstacles);
        Ok(all
            .filter_map(|dependent| {
                Some((
                    dependent.relation.filter(|other| other != relation)?,
                    dependent.label,
                ))
            })
            .collect())
    }

    /// Only the server can say what a select would be stored as, so it is made a temporary view and taken back.
    fn view_differs(&self, session: &dyn Session, view: &Relation, select: &str) -> Result<bool> {
        session.begin()?;
        let reply = session.query(&format!(
            "set local lock_timeout = 1000;\ncreate temporary view _hw_file as {};\n\
         select pg_get_viewdef('pg_temp._hw_file'::regclass) <> pg_get_viewdef({})",
            enclosed(select),
            oid(view)
        ));
        session.rollback()?;
        Ok(reply?.flag(0, 0))
    }
}

/// A relation's oid as SQL, NULL if there is none.
fn oid(relation: &Relation) -> String {
    format!("to_regclass({})", DIALECT.literal(&relation.to_string()))
}

/// A PL/pgSQL block, whose text may hold any name.
fn block(body: &str) -> String {
    let tag = (0..)
        .map(|number| format!("$hw{number}$"))
        .find(|tag| !body.contains(tag))
        .unwrap_or_default();
    format!("do {tag}\n{body}\n{tag}")
}
