//! The Postgres server that the tests share, and PgBouncer in front of it.

use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::LazyLock;

use highwater::demo::{Process, Scratch, Server, free_port};

/// Any role that a test makes can sign in without a password. Roles are shared by all databases, so name them apart.
pub static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let files = [
        ("pg_hba.conf", "host all all 127.0.0.1/32 trust"),
        ("postgresql.auto.conf", "max_connections = 300"),
    ];
    Server::start(&files).expect("Postgres starts; scripts/test installs it")
});

/// Transaction pooling over one server connection, which all clients share.
pub struct PgBouncer {
    pub port: u16,
    _process: Process,
    _folder: Scratch,
}

impl PgBouncer {
    pub fn start() -> Self {
        let (folder, port) = (Scratch::unprivileged().unwrap(), free_port().unwrap());
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n",
            SERVER.port
        );
        folder.write("pgbouncer.ini", &settings).unwrap();
        let debian = Some(PathBuf::from("/usr/sbin/pgbouncer")).filter(|path| path.exists());
        let program = std::env::var_os("PGBOUNCER")
            .map(PathBuf::from)
            .or(debian)
            .unwrap_or("pgbouncer".into());
        let mut process = folder.spawn(&program, &["pgbouncer.ini"]).unwrap();
        let is_listening = || TcpStream::connect(("127.0.0.1", port)).is_ok();
        process
            .wait_until(is_listening)
            .expect("PgBouncer starts; scripts/test installs it");
        Self {
            port,
            _process: process,
            _folder: folder,
        }
    }
}
