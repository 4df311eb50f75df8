//! Replacing a table or view keeps what is attached to it, and a refresh can be undone.

use crate::support::Project;

const MODEL: &str = "{{ config(materialized=var('as', 'incremental'), unique_key='id') }} select {{ var('columns', '*') }} from raw.t";
const REFRESH: &str = "run --full-refresh --yes";

fn built() -> Project {
    let project = Project::new(&[("models/m.sql", MODEL)]);
    project
        .db
        .sql("create table raw.t as select generate_series(1, 3) as id, 'old'::text as state");
    project.ok("run");
    project.db.sql("update raw.t set state = 'new'");
    project
}

/// All that the catalog says of the relations outside `raw`, without their oids.
fn catalog(project: &Project) -> Vec<String> {
    project.db.rows(
        "with t as (select * from pg_class where relnamespace::regnamespace::text in ('analytics', 'public'))
         select concat_ws(' ', relname, relowner::regrole, (select array_agg(acl::text order by acl::text) from unnest(relacl) acl where acl::text not like relowner::regrole || '=%'),
                          reloptions, relrowsecurity, relforcerowsecurity, obj_description(oid, 'pg_class'), pg_get_indexdef(oid)) from t
         union all select concat_ws(' ', relname, attname, attacl, attnotnull, col_description(t.oid, attnum)) from t join pg_attribute on attrelid = t.oid where attnum > 0
         union all select conname || pg_get_constraintdef(c.oid) from pg_constraint c join t on t.oid = conrelid where contype <> 'n'
         union all select pg_get_triggerdef(g.oid) from pg_trigger g join t on t.oid = tgrelid where not tgisinternal
         union all select pg_get_expr(adbin, adrelid) from pg_attrdef join t on t.oid = adrelid
         union all select concat_ws(' ', policyname, roles, cmd, qual) from pg_policies where schemaname = 'analytics'
         order by 1",
    )
}

fn states(project: &Project, from: &str) -> Vec<String> {
    project
        .db
        .rows(&format!("select distinct state from {from}"))
}

#[test]
fn a_refresh_and_its_undo_keep_all_that_was_attached() {
    let project = built();
    let (owner, analyst) = (
        project.add_role("owner", ""),
        project.add_role("analyst", ""),
    );
    project.db.sql(&format!(
        "alter table analytics.m owner to {owner}, add primary key (id), add constraint known check (state <> ''), set (fillfactor = 70),
             alter state set not null, alter state set default 'none', enable row level security;
         comment on table analytics.m is 'it''s $hw0$'; comment on column analytics.m.state is 'now';
         grant select (id), insert on analytics.m to {analyst}; grant update on analytics.m to public;
         alter default privileges in schema analytics grant delete on tables to {analyst};
         create index \"By Hand\" on analytics.m (lower(state)) where id > 1; comment on index analytics.\"By Hand\" is 'mine';
         create policy own on analytics.m for select to {analyst} using (id = 1);
         create function raw.nothing() returns trigger language plpgsql as 'begin return null; end';
         create trigger audit after insert on analytics.m for each row execute function raw.nothing();
         create view public.board with (security_barrier) as select * from analytics.m; grant select on public.board to {analyst};
         create view public.top as select state from public.board"
    ));
    let before = catalog(&project);
    for (line, state) in [
        (REFRESH, "new"),
        ("undo m --yes", "old"),
        ("undo m --yes", "new"),
    ] {
        project.ok(line).never_says("in place");
        assert_eq!(
            (catalog(&project), states(&project, "public.top")),
            (before.clone(), vec![state.into()])
        );
    }
    let copies = "select relkind, relacl is null or array_length(relacl, 1) = 1, relrowsecurity from pg_class where relnamespace = '_highwater'::regnamespace";
    assert_eq!(project.db.rows(copies), ["r|t|t"]);
}

#[test]
fn views_are_made_again_when_a_type_changes_and_named_when_they_cannot_be() {
    let project = built();
    project.db.sql(
        "create view public.board with (security_barrier) as select id, state from analytics.m; comment on view public.board is 'b';
         create view public.top as select state from public.board; grant select on public.top to public",
    );
    let before = catalog(&project);
    project.ok(&format!("{REFRESH} --vars 'columns: id::bigint, state'"));
    assert_eq!(
        (catalog(&project), states(&project, "public.top")),
        (before.clone(), vec!["new".into()])
    );
    project
        .call(&format!("{REFRESH} --vars 'columns: id'"))
        .exits(1)
        .says("view public.board")
        .says("--drop-dependents");
    assert_eq!(catalog(&project), before);
    project
        .ok(&format!("{REFRESH} --vars 'columns: id' --drop-dependents"))
        .says("dropped view public.top");
}

#[test]
fn a_view_of_the_project_that_no_longer_fits_is_dropped_and_reported() {
    let project = built();
    project.write("models/child.sql", "select * from {{ ref('m') }}");
    project.ok("run -s child");
    project
        .ok(&format!("{REFRESH} -s m --vars 'columns: id'"))
        .says("dropped view analytics.child");
}

#[test]
fn what_cannot_follow_a_new_table_makes_it_rewritten_in_place() {
    for attach in [
        "create materialized view public.cached as table analytics.m",
        "alter table analytics.m add primary key (id); create table public.notes (id int references analytics.m); insert into public.notes values (2)",
        "alter table analytics.m replica identity full; create publication feed for table analytics.m",
        "create function public.all_rows() returns setof analytics.m language sql as 'table analytics.m'",
        "create table public.family (id int, state text); alter table analytics.m inherit public.family",
        "alter table analytics.m alter id set not null; alter table analytics.m alter id add generated always as identity",
        "drop table analytics.m; create table analytics.m (id int, state text) partition by range (id);
         create table analytics.part partition of analytics.m default; insert into analytics.m values (1, 'old')",
    ] {
        let project = built();
        project.db.sql(attach);
        let (before, oid) = (catalog(&project), project.db.rows("select 'analytics.m'::regclass::oid"));
        for (line, state) in [(REFRESH, "new"), ("undo m --yes", "old")] {
            project.ok(line).says("in place");
            assert_eq!(
                (catalog(&project), states(&project, "analytics.m")),
                (before.clone(), vec![state.into()]),
                "{attach}"
            );
        }
        assert_eq!(project.db.rows("select 'analytics.m'::regclass::oid"), oid);
    }
}

#[test]
fn a_role_without_rights_on_the_database_keeps_its_copy_beside_the_table() {
    let project = Project::new(&[("models/m.sql", MODEL)]);
    let role = project.add_role("plain", "");
    project.db.sql(&format!(
        "create table raw.t as select 1 as id, 'old' as state; create schema analytics authorization {role};
         grant usage on schema raw to {role}; grant select on raw.t to {role}"
    ));
    project.ok("run -t plain");
    project
        .db
        .sql("update raw.t set state = 'new'; create view public.theirs as table analytics.m");
    project
        .ok(&format!("{REFRESH} -t plain"))
        .says("in place, to keep view public.theirs");
    let tables = project
        .db
        .rows("select tablename from pg_tables where schemaname = 'analytics' order by 1");
    assert!(
        tables.len() == 2 && tables[0].starts_with("_hw_undo_"),
        "{tables:?}"
    );
    project.ok("undo m --yes -t plain");
    assert_eq!(states(&project, "public.theirs"), ["old"]);
}

#[test]
fn hooks_that_make_keys_and_policies_work_on_every_rebuild() {
    let hooks = "['alter table {{ this }} add primary key (id)', 'create index on {{ this }} (state)', 'create policy p on {{ this }} using (true)']";
    let parent = format!(
        "{{{{ config(materialized='table', post_hook={hooks}) }}}} select 1 as id, 'a' as state"
    );
    let child = "{{ config(materialized='table', post_hook=\"alter table {{ this }} add foreign key (id) references {{ ref('parent') }}\") }}
                 select id from {{ ref('parent') }}";
    let project = Project::new(&[("models/parent.sql", &parent), ("models/child.sql", child)]);
    project.ok("run");
    let before = catalog(&project);
    for line in ["run", "run -s parent", "run"] {
        project.ok(line);
        assert_eq!(catalog(&project), before);
    }
}

#[test]
fn a_model_changes_between_view_and_table_under_its_dependents() {
    let project = built();
    project.db.sql(
        "create view public.board as table analytics.m; grant select on analytics.m to public",
    );
    for (vars, kind) in [
        ("as: view", "v"),
        ("{as: view, columns: 'state, id'}", "v"),
        ("as: table", "r"),
        ("as: view", "v"),
        ("{}", "r"),
    ] {
        project.ok(&format!("run --vars \"{vars}\""));
        let facts = "select relkind, has_table_privilege('public', oid, 'select') from pg_class where oid = 'analytics.m'::regclass";
        assert_eq!(
            (project.db.rows(facts), states(&project, "public.board")),
            (vec![format!("{kind}|t")], vec!["new".into()])
        );
    }
}

#[test]
fn the_grants_config_wins_over_what_was_granted() {
    let project = built();
    let (kept, dropped) = (
        project.add_role("kept", ""),
        project.add_role("dropped", ""),
    );
    project.write(
        "models/m.yml",
        &format!("models: [{{name: m, config: {{grants: {{select: [{kept}]}}}}}}]"),
    );
    for line in ["run", REFRESH] {
        project
            .db
            .sql(&format!("grant select on analytics.m to {dropped}, public"));
        project.ok(line);
        let may_read =
            |role: &str| format!("has_table_privilege('{role}', 'analytics.m', 'select')");
        assert_eq!(
            project.db.rows(&format!(
                "select {}, {}",
                may_read(&kept),
                may_read(&dropped)
            )),
            ["t|f"]
        );
    }
}

#[test]
fn a_refresh_says_what_it_leaves_on_old_logic() {
    let child = |config: &str| {
        format!(
            "{{{{ config(materialized='incremental'{config}) }}}} select * from {{{{ ref('m') }}}}"
        )
    };
    let project = Project::new(&[
        ("models/staged.sql", "select 1 as id"),
        (
            "models/m.sql",
            "{{ config(materialized='incremental') }} select * from {{ ref('staged') }}",
        ),
        ("models/child.sql", &child("")),
        ("models/archive.sql", &child(", full_refresh=false")),
    ]);
    project.ok("run");
    project
        .ok(&format!("{REFRESH} -s m"))
        .never_says("differs from its file");
    project.write("models/staged.sql", "select 2 as id");
    let said = project
        .ok(&format!("{REFRESH} -s m"))
        .says("staged differs from its file")
        .says("child is incremental and stays stale");
    said.says("archive stays stale, and has full_refresh: false (models/archive.sql:1)");
    project
        .ok(REFRESH)
        .says("ran incrementally, since it has full_refresh: false")
        .never_says("stays stale");
    assert_eq!(
        project
            .db
            .rows("select id from analytics.archive order by 1"),
        ["1", "2"]
    );
    project
        .call("run -s archive --force-refresh=archive")
        .exits(2)
        .says("--yes");
    project.ok("run -s archive --force-refresh=archive --yes --allow-loss");
    assert_eq!(project.db.rows("select id from analytics.archive"), ["2"]);
}

#[test]
fn undo_names_later_runs_and_the_rest_of_the_refresh() {
    for project in Project::each(&[("models/m.sql", MODEL), ("models/other.sql", MODEL)]) {
        project
            .db
            .sql("create table raw.t (id int, state text); insert into raw.t values (1, 'old')");
        project.ok("run");
        project
            .call("undo m --yes")
            .exits(1)
            .says("nothing to undo");
        project.db.sql("update raw.t set state = 'new'");
        project.ok(REFRESH).says("highwater undo m");
        project.db.sql("insert into raw.t values (2, 'later')");
        project.ok("run");
        project.call("undo m").exits(2).says("--yes");
        project
            .ok("undo m --yes")
            .says("1 later run")
            .says("1 inserted")
            .says("highwater undo other");
        assert_eq!(
            (
                states(&project, "analytics.m"),
                states(&project, "analytics.other").len()
            ),
            (vec!["old".into()], 2)
        );
        let history = project.ok("history m --output json").entry("m");
        let operations = history["operations"]
            .as_array()
            .unwrap()
            .iter()
            .map(|past| {
                (
                    past["operation"].as_str().unwrap(),
                    past["undo"].is_object(),
                )
            });
        assert_eq!(
            operations.collect::<Vec<_>>(),
            [
                ("undo", true),
                ("run", false),
                ("full-refresh", false),
                ("run", false)
            ]
        );
        project.ok("undo m --yes");
        assert_eq!(states(&project, "analytics.m").len(), 2);
    }
}

#[test]
fn a_teammate_can_undo_and_copies_expire_after_a_week() {
    let project = built();
    let copies = || {
        project.db.rows(
            "select oid::regclass, obj_description(oid, 'pg_class') from pg_class where relname like '\\_hw\\_undo%'",
        )
    };
    project.ok(&format!("{REFRESH} --no-undo"));
    assert_eq!(copies(), [""; 0]);
    project.ok(REFRESH);
    std::fs::remove_dir_all(project.path().join("home")).unwrap();
    project.ok("history").says("full refresh").says("until");

    let copy = copies().remove(0);
    let (name, comment) = copy.split_once('|').unwrap();
    let mut record: serde_json::Value = serde_json::from_str(comment).unwrap();
    record["at"] = "2020-01-01T00:00:00Z".into();
    let old_name = format!(
        "{}_1577836800000000",
        name.split_once('.').unwrap().1.rsplit_once('_').unwrap().0
    );
    project.db.sql(&format!(
        "comment on table {name} is '{record}'; alter table {name} rename to {old_name}"
    ));
    project.ok("ls");
    assert_eq!(copies().len(), 1);
    project.ok("run");
    assert_eq!(copies(), [""; 0]);
}

#[test]
fn hooks_make_their_keys_once_after_the_commit_and_in_place_too() {
    let hooks = "['alter table {{ this }} add primary key (id)', 'create index on {{ this }} (state)', 'create index named on {{ this }} (id, state)']";
    let after_commit = hooks
        .replace("['", "[after_commit('")
        .replace("', '", "'), after_commit('")
        .replace("']", "')]");
    for hooks in [hooks, &after_commit] {
        let project = Project::new(&[(
            "models/m.sql",
            &format!(
                "{{{{ config(materialized='table', post_hook={hooks}) }}}} select 1 as id, 'a' as state"
            ),
        )]);
        for setup in [
            "select 1",
            "select 1",
            "create materialized view public.cached as table analytics.m",
            "select 1",
        ] {
            project.db.sql(setup);
            project.ok("run");
            assert_eq!(
                project
                    .db
                    .rows("select count(*) from pg_indexes where tablename = 'm'"),
                ["3"],
                "{hooks}"
            );
        }
    }
}

#[test]
fn a_policy_that_a_hook_drops_stays_dropped() {
    let project = built();
    project
        .db
        .sql("create policy everyone on analytics.m using (true); create policy other on analytics.m using (id = 1)");
    project.write(
        "models/m.yml",
        "models: [{name: m, config: {post_hook: 'drop policy if exists everyone on {{ this }}'}}]",
    );
    project.ok(REFRESH);
    assert_eq!(
        project.db.rows("select policyname from pg_policies"),
        ["other"]
    );
}

#[test]
fn a_rewrite_in_place_takes_the_new_types_indexes_and_contract() {
    let contract = |id: &str, state: &str| {
        format!(
            "models: [{{name: m, config: {{contract: {{enforced: true}}, on_schema_change: fail}}, constraints: [{{type: unique, name: m_key, columns: [id]}}],
             columns: [{{name: id, data_type: int, constraints: [{id}]}}, {{name: state, {state}}}]}}]"
        )
    };
    let project = Project::new(&[
        ("models/m.sql", MODEL),
        (
            "models/m.yml",
            &contract("", "data_type: text, constraints: [{type: not_null}]"),
        ),
    ]);
    project
        .db
        .sql("create table raw.t as select 1 as id, 'old' as state");
    project.ok("run");
    project
        .db
        .sql("create materialized view public.cached as select id from analytics.m");
    project.write(
        "models/m.yml",
        &contract("{type: not_null}", "data_type: int"),
    );
    project
        .ok(&format!(
            "{REFRESH} --vars 'columns: id, null::int as state'"
        ))
        .says("in place");
    let columns = "select attname, atttypid::regtype, attnotnull from pg_attribute where attrelid = 'analytics.m'::regclass and attnum > 0";
    assert_eq!(
        project.db.rows(columns),
        ["id|integer|t", "state|integer|f"]
    );
    assert_eq!(
        project
            .db
            .rows("select indexname from pg_indexes where tablename = 'm'"),
        ["m_key"]
    );
}
