//! Keeps old rows for `undo`, where nobody but their owner can read them.

use super::{DIALECT, PostgresWriter, block, oid};
use crate::diagnostic::Result;
use crate::execute::backup::{self, Record};
use crate::sql::Relation;

impl PostgresWriter<'_> {
    /// Keeps a table that has been replaced, by moving it. It gives up its indexes and all else that has a name.
    pub(super) fn keep_moved(&self, table: &Relation, record: &Record) -> Result<()> {
        let copy = self.place_for(record)?;
        let id = oid(table);
        let strip = for_each(&format!(
            "select format('alter table %s drop constraint %I', conrelid::regclass, conname) as statement, contype <> 'f' as is_late\n  \
             from pg_constraint where conrelid = {id} and contype in ('c', 'f', 'p', 'u', 'x')\n  \
             union all select format('drop trigger %I on %s', tgname, tgrelid::regclass), false from pg_trigger where tgrelid = {id} and not tgisinternal\n  \
             union all select format('drop policy %I on %s', polname, polrelid::regclass), false from pg_policy where polrelid = {id}\n  \
             union all select format('drop statistics %s.%I', stxnamespace::regnamespace, stxname), false from pg_statistic_ext where stxrelid = {id}\n  \
             order by is_late"
        ));
        let unindex = for_each(&format!(
            "select format('drop index %s', indexrelid::regclass) as statement from pg_index where indrelid = {id}"
        ));
        let renamed = table.sibling(&copy.name);
        let mut statements = vec![
            strip,
            unindex,
            // With row security on and no policy, only the owner sees rows.
            format!("alter table {table} no force row level security"),
            revoke_all(table),
            format!(
                "alter table {table} rename to {}",
                DIALECT.quote(&copy.name)
            ),
        ];
        if copy.schema != table.schema {
            statements.push(format!(
                "alter table {renamed} set schema {}",
                DIALECT.quote(&copy.schema)
            ));
        }
        statements.push(record.comment_on(&copy, DIALECT));
        self.job.send(statements).map(drop)
    }

    /// Keeps a table that stays, by copying it.
    pub(super) fn keep_copy(&self, table: &Relation, record: &Record) -> Result<()> {
        let copy = self.place_for(record)?;
        let hide = DIALECT.literal(&format!("alter table {copy} enable row level security"));
        self.job
            .send([
                "set local row_security = off".to_owned(),
                format!("create table {copy} as table {table}"),
                for_each(&format!(
                    "select {hide} as statement from pg_class where oid = {} and relrowsecurity",
                    oid(table)
                )),
                revoke_all(&copy),
                record.comment_on(&copy, DIALECT),
            ])
            .map(drop)
    }

    fn place_for(&self, record: &Record) -> Result<Relation> {
        let own = backup::schema(DIALECT);
        let query = format!(
            "select has_schema_privilege(oid, 'create') and has_schema_privilege(oid, 'usage') from pg_namespace where nspname = '{own}'"
        );
        let schema = if self.job.send([query])?.flag(0, 0) {
            own
        } else {
            record.table.schema.clone()
        };
        Ok(Relation::new(
            &record.table.database,
            schema,
            record.copy_name(DIALECT),
        ))
    }
}

/// Takes every grant off a relation, those from default privileges too.
pub(super) fn revoke_all(relation: &Relation) -> String {
    let id = oid(relation);
    for_each(&format!(
        "select distinct format('revoke all on %s from %s cascade', {id}, case grantee when 0 then 'public' else grantee::regrole::text end) as statement\n  \
         from (select relacl as acl from pg_class where oid = {id} union all select attacl from pg_attribute where attrelid = {id} and not attisdropped) as held, aclexplode(acl)\n  \
         where grantee <> (select relowner from pg_class where oid = {id})"
    ))
}

/// Executes each `statement` that a query gives.
fn for_each(query: &str) -> String {
    block(&format!(
        "declare found_row record;\nbegin\n  for found_row in {query}\n  loop execute found_row.statement; end loop;\nend"
    ))
}
