//! The Snowflake that the tests share: fakesnow behind `tests/fake_snowflake.py`, or a real account.

use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::LazyLock;

use highwater::demo::{Process, Scratch, free_port};

pub struct Snowflake {
    /// The keys of a dbt target, but for `type`, `database` and `schema`.
    pub login: Vec<(String, String)>,
    _fake: Option<(Process, Scratch)>,
}

pub static SNOWFLAKE: LazyLock<Snowflake> =
    LazyLock::new(|| match std::env::var("HIGHWATER_TEST_SNOWFLAKE") {
        Ok(target) => {
            let keys: serde_json::Map<_, _> =
                serde_json::from_str(&target).expect("HIGHWATER_TEST_SNOWFLAKE is a JSON object");
            let text = |value: serde_json::Value| {
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned)
            };
            Snowflake {
                login: keys
                    .into_iter()
                    .map(|(key, value)| (key, text(value)))
                    .collect(),
                _fake: None,
            }
        }
        Err(_) => fakesnow(),
    });

fn fakesnow() -> Snowflake {
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    let python = std::env::var_os("FAKESNOW_PYTHON").map_or(
        root.join("target/test-tools/python/bin/python"),
        PathBuf::from,
    );
    let (folder, port) = (Scratch::new().unwrap(), free_port().unwrap());
    let shim = root.join("tests/fake_snowflake.py");
    let mut process = folder
        .spawn(&python, &["-B", shim.to_str().unwrap(), &port.to_string()])
        .unwrap();
    process
        .wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok())
        .expect("fakesnow starts; scripts/test installs it");
    let address = [
        ("account", "fakesnow"),
        ("host", "127.0.0.1"),
        ("protocol", "http"),
        ("port", &port.to_string()),
    ];
    let login = address.into_iter().chain([
        ("user", "fake"),
        ("password", "unused"),
        ("warehouse", "wh"),
    ]);
    Snowflake {
        login: login
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
        _fake: Some((process, folder)),
    }
}
