//! Reaching Postgres as libpq does: TLS, sockets, and a named cause for each failure.

use std::process::Command;
use std::sync::LazyLock;

use highwater::demo::{Scratch, Server, free_port};
use highwater::diagnostic::{Diagnostic, Kind, Place};
use highwater::warehouse::Cancel;

use crate::support::{Database, quiet};

const MAKE_CERTIFICATES: &str = "
    new='openssl req -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1'
    sign='openssl x509 -req -days 2 -CA root.crt -CAkey root.key -CAcreateserial'
    $new -x509 -subj /CN=root -keyout root.key -out root.crt
    $new -x509 -subj /CN=localhost -keyout own.key -out own.crt
    echo subjectAltName=DNS:localhost > names
    $new -subj /CN=server -keyout server.key | $sign -extfile names -out server.crt
    $new -subj /CN=by_certificate -keyout client.key | $sign -out client.crt
    chmod 600 *.key";

const RULES: &str = "
local all all trust
hostssl all by_certificate 127.0.0.1/32 cert
hostssl all tls_only 127.0.0.1/32 trust
hostnossl all plain_only 127.0.0.1/32 trust
host all postgres 127.0.0.1/32 scram-sha-256";

static CERTIFICATES: LazyLock<Scratch> = LazyLock::new(|| {
    let folder = Scratch::new().unwrap();
    let made = Command::new("sh")
        .args(["-ec", MAKE_CERTIFICATES])
        .current_dir(folder.path())
        .output()
        .unwrap();
    assert!(made.status.success(), "{made:?}");
    folder
});

static SECURE: LazyLock<Server> = LazyLock::new(|| {
    let server = server_presenting("server");
    let admin = quiet(server.credentials("postgres"))
        .session(&Cancel::default())
        .unwrap();
    admin
        .execute("create user by_certificate; create user tls_only; create user plain_only")
        .unwrap();
    server
});

fn file(name: &str) -> String {
    CERTIFICATES.path().join(name).to_str().unwrap().to_owned()
}

fn server_presenting(name: &str) -> Server {
    let read = |name: String| std::fs::read_to_string(file(&name)).unwrap();
    Server::start(&[
        (
            "postgresql.auto.conf",
            "ssl = on\nssl_ca_file = 'root.crt'\nunix_socket_directories = '.'",
        ),
        ("pg_hba.conf", RULES),
        ("server.crt", &read(format!("{name}.crt"))),
        ("server.key", &read(format!("{name}.key"))),
        ("root.crt", &read("root.crt".into())),
    ])
    .unwrap()
}

/// Whether the connection is encrypted.
fn connect(server: &Server, keys: &[(&str, &str)]) -> Result<bool, Diagnostic> {
    let mut credentials = server.credentials("postgres");
    keys.iter()
        .for_each(|(key, value)| credentials.set(key, *value, Place::file("profiles.yml")));
    let session = quiet(credentials).session(&Cancel::default())?;
    Ok(session
        .query("select ssl from pg_stat_ssl where pid = pg_backend_pid()")?
        .flag(0, 0))
}

#[track_caller]
fn assert_fails(outcome: Result<bool, Diagnostic>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(
        error.message.contains(cause) && error.place.is_some(),
        "{error:?}"
    );
}

#[test]
fn each_sslmode_encrypts_or_falls_back_as_libpq_does() {
    for (mode, expected) in [
        ("disable", [Some(false), None, Some(false)]),
        ("allow", [Some(false), Some(true), Some(false)]),
        ("prefer", [Some(true), Some(true), Some(false)]),
        ("require", [Some(true), Some(true), None]),
    ] {
        let users = ["postgres", "tls_only", "plain_only"];
        assert_eq!(
            users.map(|user| connect(&SECURE, &[("sslmode", mode), ("user", user)]).ok()),
            expected,
            "{mode}"
        );
    }
    assert_fails(
        connect(&crate::support::postgres::SERVER, &[("sslmode", "require")]),
        "does not offer TLS",
    );
}

#[test]
fn the_server_is_verified_by_root_and_by_name() {
    let verify = |mode, host, root| {
        connect(
            &SECURE,
            &[
                ("sslmode", mode),
                ("host", host),
                ("sslrootcert", &file(root)),
            ],
        )
    };
    assert_eq!(verify("verify-full", "localhost", "root.crt"), Ok(true));
    assert_eq!(verify("verify-ca", "127.0.0.1", "root.crt"), Ok(true));
    assert_fails(
        verify("verify-full", "127.0.0.1", "root.crt"),
        "not valid for name",
    );
    assert_fails(verify("verify-ca", "localhost", "own.crt"), "UnknownIssuer");
    assert_fails(verify("require", "localhost", "own.crt"), "UnknownIssuer");
    let hint = |mode, host, root| verify(mode, host, root).unwrap_err().hint.clone().unwrap();
    assert!(hint("verify-ca", "localhost", "own.crt").contains("the root that signed"));
    assert!(hint("verify-full", "127.0.0.1", "root.crt").contains("a name in the certificate"));
    assert_fails(
        verify("verify-ca", "localhost", "missing.crt"),
        "missing.crt",
    );
    assert_fails(
        connect(
            &SECURE,
            &[("sslmode", "verify-full"), ("sslrootcert", "system")],
        ),
        "UnknownIssuer",
    );
}

#[test]
fn a_self_signed_certificate_is_verified_by_its_common_name() {
    let server = server_presenting("own");
    let verify = |host| {
        connect(
            &server,
            &[
                ("sslmode", "verify-full"),
                ("host", host),
                ("sslrootcert", &file("own.crt")),
            ],
        )
    };
    assert_eq!(verify("localhost"), Ok(true));
    assert_fails(verify("127.0.0.1"), "not valid for name");
}

#[test]
fn a_client_certificate_signs_in() {
    let (certificate, key) = (file("client.crt"), file("client.key"));
    let keys = [
        ("sslmode", "require"),
        ("user", "by_certificate"),
        ("sslcert", &certificate),
        ("sslkey", &key),
    ];
    assert_eq!(connect(&SECURE, &keys), Ok(true));
    assert_fails(
        connect(&SECURE, &keys[..2]),
        "requires a valid client certificate",
    );
}

#[test]
fn a_socket_is_reached_and_a_dead_host_is_passed_over() {
    let socket = SECURE.folder().join("data");
    let hosts = format!("{},{}", SECURE.folder().display(), socket.display());
    assert_eq!(
        connect(
            &SECURE,
            &[("host", &hosts), ("sslmode", "require"), ("password", "")]
        ),
        Ok(false)
    );
}

#[test]
fn a_failure_to_connect_names_its_cause() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (silent, closed) = (
        silent.local_addr().unwrap().port().to_string(),
        free_port().unwrap().to_string(),
    );
    for (keys, cause) in [
        (
            &[("password", "hunter2")][..],
            "password authentication failed for user \"postgres\"",
        ),
        (&[("database", "nope")], "database \"nope\" does not exist"),
        (&[("role", "nope")], "role \"nope\" does not exist"),
        (
            &[("port", &closed)],
            "cannot connect to Postgres at 127.0.0.1",
        ),
        (
            &[
                ("port", &silent),
                ("connect_timeout", "1"),
                ("retries", "0"),
            ],
            "no answer in 1 s",
        ),
    ] {
        let error = connect(&SECURE, keys).unwrap_err();
        assert!(
            error.kind == Kind::Connection && error.hint.is_some(),
            "{error:?}"
        );
        assert!(
            error.message.contains(cause) && !format!("{error:?}").contains("hunter2"),
            "{error:?}"
        );
    }
}

#[test]
fn a_full_server_is_tried_again() {
    let database = Database::new();
    database.sql("create user one_at_a_time connection limit 0");
    let connect = |retries| {
        let credentials =
            database.credentials_with(&[("user", "one_at_a_time"), ("retries", retries)]);
        quiet(credentials).session(&Cancel::default()).map(drop)
    };
    assert!(connect("0").unwrap_err().has_code("53300"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            database.sql("select pg_sleep(0.2); alter user one_at_a_time connection limit 1")
        });
        connect("4").unwrap();
    });
}

#[test]
fn a_throwaway_server_leaves_nothing() {
    let server = Server::start(&[]).unwrap();
    let (folder, port) = (server.folder().to_owned(), server.port);
    assert_fails(
        connect(&server, &[("password", "guess")]),
        "password authentication failed",
    );
    drop(server);
    assert!(!folder.exists() && std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
}
