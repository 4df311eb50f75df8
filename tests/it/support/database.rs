//! A fresh database for one test.

use std::sync::Arc;

use highwater::diagnostic::Place;
use highwater::profile::Credentials;
use highwater::sql::{Dialect, Relation};
use highwater::warehouse::{Cancel, Session, Warehouse};

use super::postgres::SERVER;
use super::snowflake::SNOWFLAKE;

pub struct Database {
    pub dialect: Dialect,
    /// As the catalog holds it.
    pub name: String,
    /// The keys of a dbt target, but for `type`.
    keys: Vec<(String, String)>,
    warehouse: Warehouse,
}

pub fn quiet(credentials: Credentials) -> Warehouse {
    Warehouse::new(credentials, Arc::new(drop))
}

fn credentials<'a>(
    dialect: Dialect,
    keys: impl Iterator<Item = (&'a str, &'a str)>,
) -> Credentials {
    let mut credentials = Credentials::new(dialect, Place::file("profiles.yml"));
    keys.for_each(|(key, value)| credentials.set(key, value, Place::file("profiles.yml")));
    credentials
}

fn fresh_name() -> String {
    format!(
        "highwater_test_{}",
        &uuid::Uuid::new_v4().simple().to_string()[..12]
    )
}

impl Database {
    /// On Postgres. The target's schema is `analytics`, which does not exist yet.
    pub fn new() -> Self {
        let name = fresh_name();
        let admin = quiet(SERVER.credentials("postgres"))
            .session(&Cancel::default())
            .unwrap();
        admin.execute(&format!("create database {name}")).unwrap();
        let port = SERVER.port.to_string();
        let login = [
            ("host", "127.0.0.1"),
            ("port", &port),
            ("user", "postgres"),
            ("password", "unused"),
        ];
        Self::open(Dialect::Postgres, &name, &login)
    }

    /// On fakesnow, or on the account that `HIGHWATER_TEST_SNOWFLAKE` gives.
    pub fn snowflake() -> Self {
        let login: Vec<_> = SNOWFLAKE
            .login
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
            .collect();
        let name = fresh_name();
        let admin = quiet(credentials(Dialect::Snowflake, login.iter().copied()))
            .session(&Cancel::default())
            .unwrap();
        admin.execute(&format!("create database {name}")).unwrap();
        Self::open(Dialect::Snowflake, &name, &login)
    }

    /// One on each warehouse, for a test of what both must do: `for database in Database::each() { .. }`.
    pub fn each() -> impl Iterator<Item = Self> {
        let makers: [fn() -> Self; 2] = [Self::new, Self::snowflake];
        // Set for the reruns on other versions of Postgres.
        let wanted = if std::env::var_os("HIGHWATER_TEST_ONLY_POSTGRES").is_some() {
            1
        } else {
            makers.len()
        };
        makers
            .into_iter()
            .take(wanted)
            .map(|make| make())
            .inspect(|database| println!("on {}", database.dialect.name()))
    }

    fn open(dialect: Dialect, name: &str, login: &[(&str, &str)]) -> Self {
        let keys = [login, &[("database", name), ("schema", "analytics")]].concat();
        Self {
            dialect,
            name: dialect.fold(name),
            warehouse: quiet(credentials(dialect, keys.iter().copied())),
            keys: keys
                .into_iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        }
    }

    fn keys_with<'a>(
        &'a self,
        changes: &'a [(&str, &str)],
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.keys
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
            .chain(changes.iter().copied())
    }

    pub fn credentials(&self) -> Credentials {
        self.credentials_with(&[])
    }

    /// With some keys added or replaced, such as `user` or a proxy's `port`.
    pub fn credentials_with(&self, changes: &[(&str, &str)]) -> Credentials {
        credentials(self.dialect, self.keys_with(changes))
    }

    /// One output of `profiles.yml`, on one line.
    pub fn output(&self, changes: &[(&str, &str)]) -> String {
        let value = |text: &str| {
            text.parse::<u64>()
                .map_or_else(|_| text.into(), serde_json::Value::from)
        };
        let keys = self
            .keys_with(changes)
            .chain([("type", self.dialect.name())]);
        serde_json::Value::Object(
            keys.map(|(key, text)| (key.to_owned(), value(text)))
                .collect(),
        )
        .to_string()
    }

    pub fn session(&self) -> Arc<dyn Session> {
        self.warehouse.session(&Cancel::default()).unwrap()
    }

    /// From unquoted names.
    pub fn relation(&self, schema: &str, name: &str) -> Relation {
        Relation::new(
            &self.name,
            self.dialect.fold(schema),
            self.dialect.fold(name),
        )
    }

    #[track_caller]
    pub fn sql(&self, script: &str) {
        self.rows(script);
    }

    /// The last statement's rows, each as its cells joined by `|`, with `null` for NULL.
    #[track_caller]
    pub fn rows(&self, script: &str) -> Vec<String> {
        let reply = match self.session().query(script) {
            Ok(reply) => reply,
            Err(error) => panic!("{error:#?}\nin: {script}"),
        };
        let line = |row: &Vec<Option<String>>| {
            row.iter()
                .map(|cell| cell.as_deref().unwrap_or("null"))
                .collect::<Vec<_>>()
                .join("|")
        };
        reply.rows.iter().map(line).collect()
    }

    /// Waits for a query to give a true first cell.
    #[track_caller]
    pub fn wait_until(&self, query: &str) {
        for _ in 0..3000 {
            if self.rows(query) == ["t"] {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        panic!("never true: {query}");
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let (admin, force) = match self.dialect {
            Dialect::Postgres => (&quiet(SERVER.credentials("postgres")), "with (force)"),
            Dialect::Snowflake => (&self.warehouse, ""),
        };
        if let Ok(admin) = admin.session(&Cancel::default()) {
            admin
                .execute(&format!("drop database {} {force}", self.name))
                .ok();
        }
    }
}
