//! The commands that only read, and how all of them meet bad input.

use serde_json::json;

use crate::support::{Called, Project};

const ORDERS: &str = "{{ config(materialized='incremental', incremental_strategy='merge', unique_key='id') }}
select * from raw.orders
{% if is_incremental() %} where seen >= (select max(seen) - interval '36 hours' from {{ this }}) {% endif %}";
const ROWS: &str = "create table raw.orders (id int, state text, seen timestamp);
    insert into raw.orders values (1, 'paid', '2026-05-01 00:00:00'), (2, 'new', '2026-05-07 08:30:00')";

fn built() -> Project {
    let project = Project::new(&[("models/orders.sql", ORDERS)]);
    project.db.sql(ROWS);
    project.ok("run");
    project
}

#[test]
fn a_model_is_listed_previewed_and_checked_on_both_warehouses() {
    for project in Project::each(&[("models/orders.sql", ORDERS)]) {
        project.db.sql(ROWS);
        project.ok("ls").says("not built");
        project.ok("sql orders").never_says("interval");
        project.ok("sql orders --incremental").says("interval");
        project.ok("check").says("a first build: 2 rows");
        project.ok("run");
        let listed = project.ok("ls --output json").entry("orders");
        assert_eq!(
            listed["window"],
            json!({"text": "36 hours", "seconds": 129_600})
        );
        assert_eq!(
            (
                &listed["watermark"]["column"],
                &listed["watermark"]["value"]
            ),
            (&json!("seen"), &json!("2026-05-07T08:30:00Z"))
        );
        project.ok("sql orders").says("interval");
        project
            .db
            .sql("insert into raw.orders values (2, 'paid', '2026-05-08 00:00:00')");
        project
            .call("check")
            .exits(1)
            .says("id = 2")
            .says("* state")
            .says("likely cause");
        project
            .call("check --by id,state")
            .exits(1)
            .says("(id, state) is unique")
            .says("a merge cannot choose");
        project
            .call("check --by nonesuch")
            .exits(1)
            .says("`nonesuch` is not a column");
    }
}

#[test]
fn reading_works_for_a_role_that_can_only_select() {
    let project = built();
    project.add_reader();
    project.db.sql("update raw.orders set state = 'paid'");
    project.ok("check -t reader").says("1 to update");
    project
        .ok("sql orders --statements -t reader")
        .says("update")
        .says("commit;");
    project
        .ok("sql orders --statements -f -t reader")
        .says("rename to");
    for line in ["ls", "config orders", "history", "test"] {
        project.ok(&format!("{line} -t reader"));
    }
    project
        .call("run -t reader")
        .exits(1)
        .says("permission denied");
}

#[test]
fn showing_the_statements_sends_none_of_them() {
    let project = built();
    project.write(
        "models/orders.yml",
        "models: [{name: orders, config: {pre_hook: delete from raw.orders}}]",
    );
    project
        .ok("sql orders --statements")
        .says("delete from raw.orders;");
    project.ok("check").says("pre-hooks were not run");
    assert_eq!(project.db.rows("select count(*) from raw.orders"), ["2"]);
}

#[test]
fn a_slow_or_broken_table_does_not_hide_the_other_watermarks() {
    let project = built();
    for name in ["locked", "renamed"] {
        project.write(&format!("models/{name}.sql"), ORDERS);
    }
    project.ok("run");
    project
        .db
        .sql("alter table analytics.renamed rename seen to other");
    let holder = project.db.session();
    holder
        .begin()
        .and_then(|()| holder.execute("lock table analytics.locked"))
        .unwrap();
    let listed = project.call("ls --output json").exits(1);
    assert_eq!(
        listed.entry("orders")["watermark"]["value"],
        "2026-05-07T08:30:00Z"
    );
    assert_eq!(listed.entry("locked")["watermark"]["measured"], false);
    assert!(
        listed.entry("renamed")["error"]["message"]
            .as_str()
            .unwrap()
            .contains("seen")
    );
}

#[test]
fn what_cannot_start_exits_2_with_a_place_or_a_hint() {
    let project = built();
    project.add_target("away", &[("port", "1"), ("retries", "0")]);
    project
        .call("ls -t nightly")
        .exits(2)
        .says("profiles.yml")
        .says("dev, away");
    project
        .call("run -s ordres")
        .exits(2)
        .says("did you mean `orders`?");
    project
        .call("run -t away")
        .exits(2)
        .says("127.0.0.1")
        .says("hint");
    project
        .call("run --lock-wait soon")
        .exits(2)
        .says("like 90, 45s or 5m");
    project.call("run --vars '[1'").exits(2).says("--vars");
    project
        .call("ls --project-dir /")
        .exits(2)
        .says("dbt_project.yml");
    assert_eq!(
        project.call("ls -t away --output json").exits(2).json()["error"]["kind"],
        "connection"
    );
    project.ok("ls --offline -t away").says("36 hours");
}

#[test]
fn a_flag_with_no_effect_says_so() {
    let project = built();
    project
        .ok("config orders --threads 2 --log-path x")
        .says("--threads has no effect")
        .says("--log-path has no effect");
    project
        .ok("run --event-time-start 2026/1/1 --event-time-end 2026-02")
        .says("no microbatch model is selected");
}

#[test]
fn names_and_values_stay_text_and_secrets_stay_hidden() {
    let sql = "{{ config(materialized='incremental', incremental_strategy='merge', unique_key='\"a\"\"; b\"', alias=\"it's; $hw0$ é\") }}
        select key as \"a\"\"; b\" from raw.t";
    let project = Project::new(&[("models/m.sql", sql)]);
    project.db.sql("create table raw.t as select 'x' as key");
    for line in ["run", "run", "run -f --yes", "undo m --yes", "ls"] {
        project.ok(line);
    }
    project
        .db
        .sql("insert into raw.t select E'\\x1b[2J\\u009b''; hunter2' from generate_series(1, 2)");
    for line in ["run", "check", "check --output json"] {
        let called = Called::wait_for(
            project
                .command(line)
                .env("DBT_ENV_SECRET_WORD", "hunter2")
                .spawn()
                .unwrap(),
        );
        called
            .exits(1)
            .says("'; *****")
            .never_says("\x1b")
            .never_says("\u{9b}")
            .never_says("hunter2");
    }
    project
        .ok("history")
        .says("more than one row")
        .never_says("[2J");
}

#[test]
fn a_closed_pipe_neither_panics_nor_stops_a_run() {
    let project = built();
    project
        .db
        .sql("insert into raw.orders values (3, 'new', '2026-05-09')");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Called::wait_for(project.command("run").stdout(writer).spawn().unwrap())
        .exits(0)
        .never_says("panic");
    assert_eq!(
        project.db.rows("select count(*) from analytics.orders"),
        ["3"]
    );
}

#[test]
fn a_model_that_writes_while_rendering_is_marked_and_only_a_run_sends_that() {
    let sql = "{{ config(materialized='incremental') }} {% do run_query('delete from raw.t') %} select 1 as id";
    for project in Project::each(&[("models/m.sql", sql)]) {
        project
            .db
            .sql("create table raw.t (id int); insert into raw.t values (1)");
        project
            .ok("ls")
            .says("writes while rendering: delete from raw.t");
        for line in ["sql m", "sql m --statements", "check"] {
            project
                .call(line)
                .exits(1)
                .says("writes while rendering")
                .says("delete from raw.t");
        }
        assert_eq!(project.db.rows("select count(*) from raw.t"), ["1"]);
        project.ok("run");
        assert_eq!(project.db.rows("select count(*) from raw.t"), ["0"]);
    }
}

#[test]
fn a_project_may_lie_under_any_name_behind_links_and_is_never_written_to() {
    let project = built();
    let folder = project.path().join("Données de l'été").join("my shop");
    std::fs::create_dir_all(&folder).unwrap();
    for name in ["dbt_project.yml", "profiles.yml", "models"] {
        std::os::unix::fs::symlink(project.path().join(name), folder.join(name)).unwrap();
    }
    for line in [
        "run",
        "run -f --yes",
        "status",
        "doctor --offline",
        "sql orders",
    ] {
        let called = Called::wait_for(project.command(line).current_dir(&folder).spawn().unwrap());
        assert!(
            called.code < Some(2) && called.text().contains("orders"),
            "{line}: {}",
            called.text()
        );
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 3);
}

#[test]
fn dbts_variables_ask_for_a_full_refresh_under_both_names() {
    let project = built();
    for variable in ["DBT_FULL_REFRESH", "DBT_ENGINE_FULL_REFRESH"] {
        let call =
            |line| Called::wait_for(project.command(line).env(variable, "true").spawn().unwrap());
        call("run").exits(2).says("--yes");
        call("run --yes").exits(0).says("fully refreshed");
    }
}

#[test]
fn a_model_at_the_limit_of_size_is_listed_in_little_memory() {
    let list = "1,".repeat(7_900_000);
    let sql = ORDERS.replace(
        "raw.orders",
        &format!("(select * from t where id in ({list}1)) as t"),
    );
    let project = Project::new(&[("models/orders.sql", &sql)]);
    let mut shell = std::process::Command::new("sh");
    shell
        .args([
            "-c",
            "ulimit -d 600000; exec \"$0\" ls --offline --output json",
        ])
        .arg(env!("CARGO_BIN_EXE_highwater"))
        .current_dir(project.path())
        .env_clear()
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped());
    let listed = Called::wait_for(shell.spawn().unwrap()).exits(0);
    assert_eq!(listed.entry("orders")["window"]["text"], "unknown");
}
