//! Times the terminal UI from the outside, through a pseudo-terminal: `cargo bench --bench ui`.
//! Exits 1 if a figure is over its limit. Memory and CPU time are read from Linux's /proc.

#[path = "../tests/it/ui/pty.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod pty;

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use highwater::demo::Demo;
use highwater::warehouse::Cancel;
use portable_pty::CommandBuilder;
use pty::Pty;

const MODELS: usize = 10_000;
const IDLE: Duration = Duration::from_secs(5);
/// Three keys a second.
const KEYS_IN_AN_HOUR: usize = 3 * 3_600;
/// Each frame ends by hiding the cursor.
const FRAME_END: &[u8] = b"\x1b[?25l";

fn main() -> ExitCode {
    let demo = Demo::start(&Cancel::default()).unwrap();
    let large = tempfile::tempdir().unwrap();
    write_models(large.path());
    let mut holds = true;
    let mut report = |what: &str, figure: f64, unit: &str, limit: f64| {
        holds &= figure <= limit;
        println!(
            "{what:52} {figure:8.1} {unit:5} (limit {limit}){}",
            if figure <= limit { "" } else { "  OVER" }
        );
    };

    let first_frames = (0..11).map(|_| {
        let clock = Instant::now();
        let mut ui = start(&demo, large.path());
        ui.shows("q quit");
        clock.elapsed()
    });
    report(
        "first frame, median",
        percentile(first_frames.collect(), 50),
        "ms",
        50.0,
    );

    let clock = Instant::now();
    let mut ui = start(&demo, large.path());
    ui.shows("10,000 incremental models");
    println!(
        "{:52} {:8.1} ms",
        "10,000 models listed",
        clock.elapsed().as_secs_f64() * 1000.0
    );
    ui.shows(" UTC");
    for (what, keys) in [
        ("a key", "jjjjkG2j4k6g1s jA:\x03?j?A".repeat(12)),
        (
            "a filter stroke",
            format!("/{}\r", format!("mod_42{}", "\x7f".repeat(6)).repeat(20)),
        ),
        (
            "a selector stroke",
            format!(
                "/{}\r",
                format!("+model_4242{}", "\x7f".repeat(11)).repeat(10)
            ),
        ),
    ] {
        let times: Vec<_> = keys.chars().map(|key| frame_after(&mut ui, key)).collect();
        report(
            &format!("{what}, 10,000 models, 200x55, median"),
            percentile(times.clone(), 50),
            "ms",
            16.0,
        );
        report(
            &format!("{what}, 95th percentile"),
            percentile(times, 95),
            "ms",
            16.0,
        );
    }
    drop(ui);

    let mut ui = start(&demo, &demo.project_dir());
    ui.shows(" UTC");
    settle(&mut ui);
    let before = cpu_ticks(&ui);
    let output = ui.output.recv_timeout(IDLE).unwrap_or_default();
    report("drawn in 5 idle seconds", output.len() as f64, "bytes", 0.0);
    report(
        "CPU time in them",
        (cpu_ticks(&ui) - before) as f64,
        "ticks",
        0.0,
    );

    let mut memory = Vec::new();
    for _ in 0..4 {
        use_for_a_quarter_hour(&mut ui);
        memory.push(resident_megabytes(&ui));
    }
    println!(
        "{:52} {memory:.1?} MB",
        "memory after each quarter of an hour's keys"
    );
    report(
        "growth in the second half",
        memory[3] - memory[1],
        "MB",
        5.0,
    );
    ExitCode::from(u8::from(!holds))
}

fn write_models(root: &Path) {
    std::fs::write(root.join("dbt_project.yml"), "name: large\nprofile: shop\n").unwrap();
    for number in 0..MODELS {
        let folder = root.join(format!("models/area_{}", number / 100));
        let input = if number % 10 == 0 {
            "raw.events".into()
        } else {
            format!("{{{{ ref('model_{}') }}}}", number - 1)
        };
        let sql = format!(
            "{{{{ config(materialized='incremental', unique_key='id') }}}}\nselect * from {input}\n\
             {{% if is_incremental() %}} where at > (select max(at) - interval '2 days' from {{{{ this }}}}) {{% endif %}}"
        );
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(format!("model_{number}.sql")), sql).unwrap();
    }
}

fn start(demo: &Demo, project: &Path) -> Pty {
    let mut command = CommandBuilder::new(env!("CARGO_BIN_EXE_highwater"));
    for (name, value) in demo.environment() {
        command.env(name, value);
    }
    command.env("DBT_PROJECT_DIR", project);
    command.env("XDG_CONFIG_HOME", project);
    Pty::start(command, 200, 55)
}

/// From a key to the last byte of the next frame. It starts when nothing else is being drawn.
fn frame_after(ui: &mut Pty, key: char) -> Duration {
    while let Ok(bytes) = ui.output.recv_timeout(Duration::from_millis(130)) {
        ui.parser.process(&bytes);
    }
    press(ui, key)
}

fn press(ui: &mut Pty, key: char) -> Duration {
    let clock = Instant::now();
    let mut frame = Vec::new();
    ui.send(&key.to_string());
    while !frame.ends_with(FRAME_END) {
        frame.extend(ui.output.recv_timeout(Duration::from_secs(60)).unwrap());
    }
    let took = clock.elapsed();
    ui.parser.process(&frame);
    took
}

fn settle(ui: &mut Pty) {
    while let Ok(bytes) = ui.output.recv_timeout(Duration::from_millis(400)) {
        ui.parser.process(&bytes);
    }
}

/// Mostly looking around, and now and then a check, a query, the doctor, a reload and a run.
fn use_for_a_quarter_hour(ui: &mut Pty) {
    const LOOKING: &str = "j2vvv3456 7k1/fct\x15\r?j?Lkq\rjj\r";
    for round in 0..KEYS_IN_AN_HOUR / 4 / LOOKING.len() {
        for key in LOOKING.chars() {
            press(ui, key);
        }
        if round % 10 == 0 {
            for keys in ["c", "1o\x12", "\x03a", "q\x12", "r", "y", "q"] {
                settle(ui.send(keys));
            }
        }
    }
    settle(ui);
}

fn percentile(mut times: Vec<Duration>, percent: usize) -> f64 {
    times.sort();
    times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0
}

fn process_file(ui: &Pty, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{name}", ui.child.process_id().unwrap())).unwrap()
}

fn cpu_ticks(ui: &Pty) -> u64 {
    process_file(ui, "stat")
        .split(' ')
        .skip(13)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap())
        .sum()
}

fn resident_megabytes(ui: &Pty) -> f64 {
    let status = process_file(ui, "status");
    let kilobytes = status.lines().find_map(|line| {
        line.strip_prefix("VmRSS:")?
            .trim()
            .strip_suffix(" kB")?
            .parse::<f64>()
            .ok()
    });
    kilobytes.unwrap() / 1000.0
}
