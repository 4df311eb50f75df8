//! What real projects and packages lean on, through the executable and a server.

use crate::support::{Called, Project};

const KEYED: &str = "materialized='incremental', unique_key='id', on_schema_change='fail'";

#[test]
fn a_contract_takes_a_kindred_type_and_no_other() {
    let columns = "[{name: id, data_type: integer}, {name: label, data_type: string}]";
    let properties = format!(
        "models: [{{name: m, config: {{contract: {{enforced: true}}}}, columns: {columns}}}]"
    );
    let model = |id: &str| {
        format!("{{{{ config({KEYED}) }}}} select 1::{id} as id, 'a'::varchar(3) as label")
    };
    let project = Project::new(&[
        ("models/p.yml", &properties),
        ("models/m.sql", &model("smallint")),
    ]);
    project.ok("run");
    project.write("models/m.sql", &model("bigint"));
    project
        .call("run")
        .exits(1)
        .says("id is bigint, not integer");
}

#[test]
fn an_unknown_strategy_fails_the_first_build() {
    let project = Project::new(&[(
        "models/m.sql",
        &format!("{{{{ config({KEYED}, incremental_strategy='merg') }}}} select 1 as id"),
    )]);
    project
        .call("run")
        .exits(1)
        .says("there is no strategy `merg`");
}

#[test]
fn a_hooks_macro_cannot_commit_past_the_guards() {
    let hook = "{% macro note() %}{% do run_query('begin; insert into raw.trail values (1); commit') %}{% endmacro %}";
    let model = format!(
        "{{{{ config({KEYED}, incremental_strategy='merge', post_hook='{{{{ note() }}}}') }}}} table raw.t"
    );
    let project = Project::new(&[("macros/note.sql", hook), ("models/m.sql", &model)]);
    project
        .db
        .sql("create table raw.trail (n int); create table raw.t as select 1 as id");
    project.ok("run");
    project.db.sql("insert into raw.t values (2), (2)");
    project.call("run").exits(1);
    assert_eq!(
        project
            .db
            .rows("select (select count(*) from analytics.m), (select count(*) from raw.trail)"),
        ["1|1"]
    );
}

#[test]
fn the_adapter_reads_the_catalog() {
    let model = "{% set found = adapter.get_relation(this.database, 'raw', 't') %}select '\
        {%- for column in adapter.get_columns_in_relation(found) %}{{ column.name | lower }} {{ column.is_string() }} {% endfor %}\
        {{- found.is_table }} {{ adapter.get_relation(this.database, 'raw', 'gone') }}' as seen";
    for project in Project::each(&[("models/m.sql", model)]) {
        project
            .db
            .sql("create table raw.t (n numeric(6, 2), label varchar(9))");
        project.ok("run");
        assert_eq!(
            project.db.rows("select seen from analytics.m"),
            ["n False label True True None"]
        );
    }
}

#[test]
fn a_table_made_while_rendering_can_be_run_and_never_previewed() {
    let model = "{{ config(materialized='table') }}{% set scratch = make_temp_relation(this) %}\
        {% do run_query(create_table_as(true, scratch, 'select 1 as a, 2 as b')) %}\
        select {{ adapter.get_columns_in_relation(scratch) | map(attribute='quoted') | join(' + ') }} as total from {{ scratch }}";
    let project = Project::new(&[("models/m.sql", model)]);
    project
        .call("sql m")
        .exits(1)
        .says("writes while rendering");
    project.ok("run");
    assert_eq!(project.db.rows("select total from analytics.m"), ["3"]);
}

#[test]
fn a_project_is_found_from_a_folder_inside_it() {
    let project = Project::new(&[(
        "models/deep/m.sql",
        &format!("{{{{ config({KEYED}) }}}} select 1 as id"),
    )]);
    let mut command = project.command("config m");
    let child = command
        .current_dir(project.path().join("models/deep"))
        .spawn()
        .unwrap();
    Called::wait_for(child).exits(0).says("models/deep/m.sql:1");
}

#[test]
fn a_secret_variable_is_never_shown() {
    let project = Project::new(&[("models/m.sql", "select 1")]);
    project.add_target(
        "hidden",
        &[("port", "{{ env_var('DBT_ENV_SECRET_PORT') }}")],
    );
    let mut command = project.command("run");
    let child = command
        .env("DBT_ENV_SECRET_PORT", "swordfish")
        .env("DBT_ENGINE_TARGET", "hidden")
        .spawn()
        .unwrap();
    Called::wait_for(child)
        .exits(2)
        .says("`*****` is not a valid `port`")
        .never_says("swordfish");
}
