//! A throwaway Postgres server on loopback.

use std::path::Path;

use super::{Process, Scratch, free_port, postgres_bin};
use crate::diagnostic::{Place, Result};
use crate::profile::Credentials;
use crate::sql::Dialect;

/// Nothing needs to survive a crash.
const SETTINGS: &str = "\
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
timezone = 'UTC'
fsync = off
synchronous_commit = off
full_page_writes = off
dynamic_shared_memory_type = mmap
jit = off
";

pub struct Server {
    pub port: u16,
    /// The password of the superuser `postgres`. It is random, since any local user can reach the
    /// port.
    pub password: String,
    // Fields drop in order, and the folder waits for the process.
    _process: Process,
    folder: Scratch,
}

impl Server {
    /// `files` go into the data folder before the start, such as `postgresql.auto.conf` or
    /// `pg_hba.conf`.
    pub fn start(files: &[(&str, &str)]) -> Result<Self> {
        let bin = postgres_bin()?;
        let folder = Scratch::unprivileged()?;
        let password = uuid::Uuid::new_v4().simple().to_string();
        folder.write("password", &password)?;
        let options =
            "-D data -U postgres -A password --pwfile=password -E UTF8 --locale=C --no-sync";
        folder
            .spawn(&bin.join("initdb"), &options.split(' ').collect::<Vec<_>>())?
            .finish()?;
        for (name, text) in [("postgresql.conf", SETTINGS)].iter().chain(files) {
            folder.write(&format!("data/{name}"), text)?;
        }

        let port = free_port()?;
        let mut process = folder.spawn(
            &bin.join("postgres"),
            &["-D", "data", "-p", &port.to_string()],
        )?;
        let status = folder.path().join("data/postmaster.pid");
        let is_ready = |status: String| {
            status
                .lines()
                .any(|line| ["ready", "standby"].contains(&line.trim()))
        };
        process.wait_until(|| std::fs::read_to_string(&status).is_ok_and(is_ready))?;
        Ok(Self {
            port,
            password,
            _process: process,
            folder,
        })
    }

    /// Holds the data folder, `data`, and the log, `postgres.log`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Credentials for the superuser.
    pub fn credentials(&self, database: &str) -> Credentials {
        let place = Place::file("profiles.yml");
        let mut credentials = Credentials::new(Dialect::DEMO, place.clone());
        let port = self.port.to_string();
        let login = [
            ("user", "postgres"),
            ("password", &self.password),
            ("database", database),
        ];
        for (key, value) in [
            ("host", "127.0.0.1"),
            ("port", &port),
            ("sslmode", "disable"),
        ]
        .into_iter()
        .chain(login)
        {
            credentials.set(key, value, place.clone());
        }
        credentials
    }
}
