//! What a run writes: strategies, schema changes, contracts, hooks, periods, order and tests.

use std::time::Duration;

use crate::support::{Project, Proxy};

fn model(config: &str, select: &str) -> String {
    format!("{{{{ config(materialized='incremental', {config}) }}}}\n{select}")
}

#[test]
fn only_rows_that_differ_to_the_last_byte_are_written() {
    for strategy in ["merge", "delete+insert"] {
        let hook = "post_hook=\"insert into raw.counts values ({{ load_result('main').response.rows_affected }})\"";
        let project = Project::new(&[(
            "models/m.sql",
            &model(
                &format!("incremental_strategy='{strategy}', unique_key='id', {hook}"),
                "select * from raw.t",
            ),
        )]);
        project.db.sql(
            "create table raw.counts (n int); create table raw.t (id int, price numeric, extra json);
             insert into raw.t values (1, 1.0, '{}'), (2, 1.0, '{}'), (3, 1.0, '{}'), (4, null, null)",
        );
        project.ok("run");
        project
            .db
            .sql("create table raw.was as select id, xmin::text as version from analytics.m");
        project.db.sql("update raw.t set price = 1.00 where id = 2; update raw.t set extra = '{ }' where id = 3");
        project.ok("run").says("0 inserted, 2 updated, 2 unchanged");
        let written = "select id, price, extra from analytics.m join raw.was using (id) where m.xmin::text <> version order by 1";
        assert_eq!(project.db.rows(written), ["2|1.00|{}", "3|1.0|{ }"]);
        assert_eq!(project.db.rows("select n from raw.counts"), ["4", "4"]);
    }
}

#[test]
fn a_trigger_sees_every_matched_row_as_under_dbt() {
    let project = Project::new(&[(
        "models/m.sql",
        &model(
            "incremental_strategy='merge', unique_key='id'",
            "select 1 as id",
        ),
    )]);
    project.ok("run");
    project.db.sql(
        "create table raw.seen (id int);
         create function raw.note() returns trigger language plpgsql as 'begin insert into raw.seen values (new.id); return null; end';
         create trigger t after update on analytics.m for each row execute function raw.note()",
    );
    project.ok("run");
    assert_eq!(project.db.rows("select id from raw.seen"), ["1"]);
}

#[test]
fn replaced_rows_may_trade_the_values_of_a_unique_column() {
    let sql = model(
        "unique_key='id', indexes=[{'columns': ['place'], 'unique': true}]",
        "select id, {{ var('place') }} as place from generate_series(1, 2) id",
    );
    let project = Project::new(&[("models/m.sql", &sql)]);
    project.ok("run --vars 'place: id'");
    project.ok("run --vars 'place: 3 - id'").says("2 updated");
}

#[test]
fn a_column_that_the_model_dropped_is_kept_by_a_merge_and_cleared_by_a_replacement() {
    let select = "select 1 as id, 'a' as {{ var('name') }}";
    let [merged, replaced] = ["merge", "delete+insert"].map(|s| {
        model(
            &format!(
                "incremental_strategy='{s}', unique_key='id', on_schema_change='append_new_columns'"
            ),
            select,
        )
    });
    for project in Project::each(&[
        ("models/merged.sql", &merged),
        ("models/replaced.sql", &replaced),
    ]) {
        project.ok("run --vars 'name: early'");
        assert_eq!(
            project
                .ok("check --vars 'name: late' --output json")
                .entry("merged")["update"],
            1
        );
        project
            .ok("run --vars 'name: late'")
            .says("adds the column late");
        assert_eq!(project.db.rows("select * from analytics.merged"), ["1|a|a"]);
        assert_eq!(
            project.db.rows("select * from analytics.replaced"),
            ["1|null|a"]
        );
    }
}

#[test]
fn a_missing_column_or_key_is_named_before_anything_is_written() {
    for project in Project::each(&[(
        "models/m.sql",
        &model(
            "unique_key=var('key', 'id')",
            "select 1 as id, 2 as {{ var('name', 'total') }}",
        ),
    )]) {
        project.ok("run");
        project
            .call("run --vars 'name: summed'")
            .exits(1)
            .says("no longer gives: total")
            .says("on_schema_change");
        project
            .call("run --vars 'key: totall'")
            .exits(1)
            .says("did you mean `total`?")
            .says("models/m.sql:1");
    }
}

#[test]
fn a_value_too_long_for_a_contract_fails_and_is_not_cut() {
    let contract = "models:
      - name: m
        config: {contract: {enforced: true}}
        constraints: [{type: primary_key, name: m_key, columns: [id]}]
        columns: [{name: id, data_type: int}, {name: code, data_type: varchar(2)}]";
    let sql = model(
        "unique_key='id', on_schema_change='append_new_columns'",
        "select {{ var('code') }} as code, 1 as id",
    );
    let project = Project::new(&[("models/m.sql", &sql), ("models/m.yml", contract)]);
    let with_code =
        |line: &str, code: &str| project.call(&format!("{line} --vars \"code: cast({code})\""));
    with_code("run", "1 as int")
        .exits(1)
        .says("code is integer, not character varying(2)")
        .says("models/m.yml:2");
    with_code("run", "'ab' as varchar").exits(0);
    with_code("run", "'abc' as varchar")
        .exits(1)
        .says("too long");
    with_code("run -f --yes", "'cd' as varchar").exits(0);
    assert_eq!(project.db.rows("select * from analytics.m"), ["1|cd"]);
    assert_eq!(
        project
            .db
            .rows("select indexname from pg_indexes where tablename = 'm'"),
        ["m_key"]
    );
}

#[test]
fn partitions_are_cut_by_their_granularity() {
    let sql = model(
        "incremental_strategy='insert_overwrite', partition_by={'field': 'seen', 'data_type': 'timestamp', 'granularity': 'month'}",
        "select * from raw.t",
    );
    for project in Project::each(&[("models/m.sql", &sql)]) {
        project.db.sql("create table raw.t (seen timestamp, v int); insert into raw.t values ('2026-02-28', 1), ('2026-03-01', 2), (null, 3)");
        project.ok("run");
        project.db.sql(
            "delete from raw.t; insert into raw.t values ('2026-03-20 10:00:00', 4), (null, 5)",
        );
        project.ok("run").says("only the partitions in the batch");
        assert_eq!(
            project.db.rows("select v from analytics.m order by 1"),
            ["1", "4", "5"]
        );
    }
}

#[test]
fn a_microbatch_refresh_is_judged_whole_and_runs_its_hooks_once() {
    let hooks = "pre_hook=\"insert into raw.trail values ('pre')\", post_hook=\"insert into raw.trail select 'post' from {{ this }} where id = 1\"";
    let config = format!(
        "incremental_strategy='microbatch', unique_key='id', event_time='seen', batch_size='day', begin='2026-03-01', {hooks}"
    );
    let files = [
        (
            "models/m.sql",
            &*model(&config, "select * from {{ ref('staged') }}"),
        ),
        (
            "models/staged.sql",
            "{{ config(event_time='seen') }} select * from raw.t",
        ),
    ];
    for project in Project::each(&files) {
        project.db.sql("create table raw.trail (what text); create table raw.t (id int, v int, seen timestamp)");
        project.db.sql("insert into raw.t values (1, 0, '2026-03-01 12:00:00'), (2, 0, '2026-03-02 12:00:00'), (3, 0, '2026-03-03 12:00:00')");
        let days = |first, last| {
            format!("--event-time-start 2026-03-0{first} --event-time-end 2026-03-0{last}")
        };
        project
            .ok(&format!("run {}", days(1, 4)))
            .says("built: 3 rows");
        project.db.sql("update raw.t set v = 1");
        project.ok(&format!("run -s m {}", days(2, 4)));
        assert_eq!(
            project.db.rows("select v from analytics.m order by id"),
            ["0", "1", "1"]
        );
        project
            .ok(&format!("run -s m -f --yes {}", days(1, 4)))
            .says("3 rows, was 3");
        assert_eq!(project.db.rows("select count(*) from raw.trail"), ["6"]);
        project
            .call(&format!("run -s m -f --yes {}", days(2, 4)))
            .exits(1)
            .says("--allow-loss");
    }
}

#[test]
fn hooks_that_commit_still_leave_a_guarded_run() {
    let hooks = "pre_hook='commit; analyze raw.t', post_hook=['commit; vacuum {{ this }}', 'insert into raw.t values (9)']";
    let project = Project::new(&[(
        "models/m.sql",
        &model(
            &format!("incremental_strategy='merge', unique_key='id', {hooks}"),
            "select * from raw.t",
        ),
    )]);
    project.db.sql("create table raw.t as select 1 as id");
    project.ok("run");
    project.ok("run").says("1 inserted");
    project.db.sql("delete from analytics.m");
    project.call("run").exits(1).says("id = 9: 2 rows");
    assert_eq!(project.db.rows("select count(*) from analytics.m"), ["0"]);
}

#[test]
fn a_failure_skips_what_is_downstream_even_through_models_that_are_not_selected() {
    let project = Project::new(&[
        (
            "models/broken.sql",
            "{{ config(materialized='table') }}\nselect 1 as id\nfrom raw.nowhere",
        ),
        ("models/between.sql", "select * from {{ ref('broken') }}"),
        ("models/below.sql", "select * from {{ ref('between') }}"),
        ("models/apart.sql", "select 1 as id"),
    ]);
    let called = project.call("run --exclude between --output json").exits(1);
    assert_eq!(
        ["broken", "below", "apart"].map(|name| called.entry(name)["status"].clone()),
        ["error", "skipped", "success"]
    );
    called.says("models/broken.sql:3").says("raw.nowhere");
}

#[test]
fn a_build_holds_models_back_only_for_tests_that_fail() {
    let tests = "models:
      - name: m
        columns:
          - name: id
            tests:
              - not_null: {config: {severity: warn}}
              - accepted_values: {values: [1], quote: false, config: {error_if: \"{{ var('limit') }}\"}}";
    let files = [
        (
            "models/m.sql",
            "select 1 as id union all select 77 union all select null",
        ),
        ("models/m.yml", tests),
        ("models/below.sql", "select * from {{ ref('m') }}"),
        ("seeds/codes.csv", "code\n1\n"),
    ];
    for project in Project::each(&files) {
        let statuses = |vars: &str, code| {
            let called = project
                .call(&format!("build --vars \"limit: '{vars}'\" --output json"))
                .exits(code);
            [
                "not_null_m_id",
                "accepted_values_m_id__False__1",
                "below",
                "codes",
            ]
            .map(|name| called.entry(name)["status"].clone())
        };
        assert_eq!(statuses("> 0", 1), ["warn", "fail", "skipped", "skipped"]);
        assert_eq!(statuses("> 1", 0), ["warn", "warn", "success", "skipped"]);
        project
            .call("test --show --vars \"limit: '> 0'\"")
            .exits(1)
            .says("77");
    }
}

#[test]
fn what_is_not_native_is_marked_and_can_be_handed_to_dbt() {
    let project = Project::new(&[(
        "models/scores.py",
        "def model(dbt, session):\n    dbt.config(materialized='incremental')\n    return None\n",
    )]);
    assert_eq!(
        project.ok("ls --output json").entry("scores")["native"],
        false
    );
    project
        .call("run")
        .exits(1)
        .says("Python model")
        .says("--with-dbt");
    project.write(
        "fake-dbt",
        "#!/bin/sh\necho \"called with $*\"\nexit $(cat status)\n",
    );
    std::fs::set_permissions(
        project.path().join("fake-dbt"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    for status in [0, 1] {
        project.write("status", &status.to_string());
        let called = project
            .call("run --with-dbt=./fake-dbt --vars 'a: b; c'")
            .exits(status);
        called
            .says("dbt | called with run")
            .says("--select fqn:shop.scores,resource_type:model")
            .says("--vars a: b; c");
    }
    project
        .call("run --with-dbt=./absent")
        .exits(1)
        .says("cannot start");
}

#[test]
fn of_a_group_only_the_rows_that_differ_are_written() {
    let project = Project::new(&[(
        "models/m.sql",
        &model("unique_key='day'", "select * from raw.t"),
    )]);
    project.db.sql("create table raw.t (day int, v int, extra json); insert into raw.t values (1, 1, null), (1, 1, null), (1, 2, '1'), (1, 3, null)");
    project.ok("run");
    let built_by = project
        .db
        .rows("select distinct xmin::text from analytics.m")
        .remove(0);
    project
        .db
        .sql("update raw.t set extra = '2' where v = 2; update raw.t set v = 1 where v = 3");
    project
        .ok("run")
        .says("4 inserted, 0 updated, 0 unchanged, 4 deleted");
    let rows = project.db.rows(&format!(
        "select v, extra, xmin::text = '{built_by}' from analytics.m order by 1, 3"
    ));
    assert_eq!(rows, ["1|null|f", "1|null|t", "1|null|t", "2|2|f"]);
}

#[test]
fn what_hooks_do_after_beginning_a_transaction_is_committed() {
    for hooks in [
        r#"["commit", "begin", "update {{ this }} set v = 2"]"#,
        r#""begin; update {{ this }} set v = 2""#,
    ] {
        let project = Project::new(&[(
            "models/m.sql",
            &model(&format!("post_hook={hooks}"), "select 1 as v"),
        )]);
        project.ok("run");
        assert_eq!(project.db.rows("select v from analytics.m"), ["2"]);
    }
}

#[test]
fn a_float_column_becomes_exact_without_rounding_what_it_held() {
    let project = Project::new(&[(
        "models/m.sql",
        &model(
            "on_schema_change='sync_all_columns'",
            "select {{ var('v') }} as v",
        ),
    )]);
    project.ok("run --vars 'v: 1234567::real'");
    project.ok("run --vars 'v: 1234567.89'");
    assert_eq!(
        project.db.rows("select v from analytics.m order by 1"),
        ["1234567", "1234567.89"]
    );
}

#[test]
fn a_pre_hook_that_sets_the_zone_holds_for_check_and_drift() {
    let select = "select 1 as id, timestamptz '2026-03-01 20:00Z'::date as day";
    let project = Project::new(&[(
        "models/m.sql",
        &model(
            "unique_key='id', pre_hook=\"set local timezone = 'Asia/Tokyo'\"",
            select,
        ),
    )]);
    project.ok("run");
    project.ok("check").says("1 unchanged");
    project.ok("drift");
    project.ok("repair m --yes");
    assert_eq!(
        project.db.rows("select day from analytics.m"),
        ["2026-03-02"]
    );
}

#[test]
fn shallow_models_go_first_as_projects_without_a_ref_expect() {
    let project = Project::new(&[
        ("models/a.sql", "select 1 as id"),
        (
            "models/b.sql",
            "select id from {{ ref('a') }} join analytics.z using (id)",
        ),
        ("models/z.sql", "select 1 as id -- {{ ref('skipped') }}"),
        ("models/skipped.sql", "select 1 -- {{ ref('skipped_too') }}"),
        ("models/skipped_too.sql", "select 1"),
    ]);
    project.ok("run --threads 1 -s a b z");
    assert_eq!(project.db.rows("select id from analytics.b"), ["1"]);
}

#[test]
fn a_model_costs_seven_round_trips_and_six_if_nothing_changes() {
    let model =
        "{{ config(materialized='incremental', unique_key='id') }} select * from raw.source";
    let (project, proxy) = (Project::new(&[("models/m.sql", model)]), Proxy::start());
    project.add_target("far", &[("port", &proxy.port.to_string())]);
    project.db.sql("create table raw.source as select 1 as id");
    project.ok("run");
    // One tries the profile's settings, and two look for the schemas and for expired undo data.
    let at_start = 3;
    for (change, trips) in [("insert into raw.source values (2)", 7), ("select", 6)] {
        project.db.sql(change);
        proxy.reset();
        proxy.delay(Duration::from_millis(20));
        project.ok("run -t far");
        assert_eq!(
            proxy.round_trips(),
            at_start + trips,
            "{:#?}",
            proxy.requests()
        );
    }
}
