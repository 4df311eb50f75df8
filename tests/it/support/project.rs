//! A scratch dbt project on a fresh database, and the executable to call in it.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use highwater::ops::Workspace;
use highwater::project::LoadOptions;
use highwater::warehouse::Sent;
use serde_json::Value;
use tempfile::TempDir;

use super::Database;

pub struct Project {
    pub db: Database,
    folder: TempDir,
}

impl Project {
    /// On Postgres.
    pub fn new(files: &[(&str, &str)]) -> Self {
        Self::on(Database::new(), files)
    }

    /// One on each warehouse.
    pub fn each<'a>(files: &'a [(&str, &str)]) -> impl Iterator<Item = Self> + 'a {
        Database::each().map(|db| Self::on(db, files))
    }

    /// The project is `shop`, its target `dev` builds into `analytics`, and a schema `raw` exists.
    pub fn on(db: Database, files: &[(&str, &str)]) -> Self {
        db.sql("create schema raw");
        let project = Self {
            db,
            folder: tempfile::tempdir().unwrap(),
        };
        project.write("dbt_project.yml", "name: shop\nprofile: shop\n");
        project.write("profiles.yml", "shop:\n  target: dev\n  outputs:\n");
        project.add_target("dev", &[]);
        files
            .iter()
            .for_each(|(name, text)| project.write(name, text));
        project
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    /// A target like `dev` but for `changes`, such as another `user` or a proxy's `port`.
    pub fn add_target(&self, name: &str, changes: &[(&str, &str)]) {
        let profiles = std::fs::read_to_string(self.path().join("profiles.yml")).unwrap();
        self.write(
            "profiles.yml",
            &format!("{profiles}    {name}: {}\n", self.db.output(changes)),
        );
    }

    /// Adds a Postgres role of this database's own, with a target of the same short name. Gives the role's full name.
    pub fn add_role(&self, target: &str, attributes: &str) -> String {
        let role = format!("{}_{target}", self.db.name);
        self.db
            .sql(&format!("create role {role} login {attributes}"));
        self.add_target(target, &[("user", &role)]);
        role
    }

    /// Adds the target `reader`, which can only select.
    pub fn add_reader(&self) {
        let role = self.add_role("reader", "in role pg_read_all_data");
        self.db.sql(&format!(
            "alter role {role} set default_transaction_read_only = on"
        ));
    }

    pub fn load_options(&self, target: &str) -> LoadOptions {
        let folder = Some(self.path().to_owned());
        LoadOptions {
            project_dir: folder.clone(),
            profiles_dir: folder,
            target: Some(target.into()),
            ..Default::default()
        }
    }

    /// For calling operations without the executable. It shares the executable's history.
    pub fn workspace(&self, target: &str) -> Workspace {
        self.logged_workspace(target, Arc::new(drop))
    }

    /// `log` hears each request that is sent.
    pub fn logged_workspace(
        &self,
        target: &str,
        log: Arc<dyn Fn(Sent) + Send + Sync>,
    ) -> Workspace {
        let mut workspace = Workspace::open(self.load_options(target), log).unwrap();
        workspace.state_dir = Some(self.path().join("home/.local/state/highwater"));
        workspace
    }

    /// The executable with the arguments of `line`, which may quote as a shell does. It has no terminal and a home of its own.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_highwater"));
        command
            .args(shell_words::split(line).unwrap())
            .current_dir(self.path())
            .env_clear();
        command
            .env("HOME", self.path().join("home"))
            .env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn start(&self, line: &str) -> Child {
        self.command(line).spawn().unwrap()
    }

    pub fn call(&self, line: &str) -> Called {
        Called::wait_for(self.start(line))
    }

    /// A call that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Called {
        self.call(line).exits(0)
    }
}

#[derive(Debug)]
pub struct Called {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Called {
    pub fn wait_for(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.out, self.err)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.text().contains(text),
            "no `{text}` in:\n{}",
            self.text()
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.text().contains(text), "`{text}` in:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|error| panic!("{error} in:\n{}", self.text()))
    }

    /// The entry of that name among the document's `models` or `results`.
    #[track_caller]
    pub fn entry(&self, name: &str) -> Value {
        let document = self.json();
        let entries = document["models"]
            .as_array()
            .or(document["results"].as_array());
        let entry = entries
            .into_iter()
            .flatten()
            .find(|entry| entry["name"] == name);
        entry
            .unwrap_or_else(|| panic!("no `{name}` in:\n{}", self.text()))
            .clone()
    }
}
