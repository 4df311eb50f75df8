//! Random keys, pastes, clicks and sizes never panic, and never write without the confirmation.

use highwater::tui::action::entries;
use highwater::tui::key::Key;
use highwater::tui::state::{Event, Overlay};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use ratatui::layout::Position;

use super::driver::Driver;
use super::{ORDERS, add_order, shop};

#[derive(Clone, Debug)]
enum Step {
    Key(Key),
    /// Words for `Driver::press`, which reach what chance seldom would.
    Phrase(&'static str),
    Paste(String),
    Click(u16, u16),
    Wheel(u16, u16, bool),
    Resize(u16, u16),
    /// One of the jobs that wait is done.
    Work(usize),
    Draw,
    FilesChanged,
}

fn step() -> impl Strategy<Value = Step> {
    let bound = entries().flat_map(|(_, entry)| entry.keys.split(' '));
    let keys: Vec<_> = bound
        .chain(["backspace", "shift-tab", "注", "\u{301}", ";", "'"])
        .filter_map(Key::parse)
        .collect();
    let phrases = vec![
        "esc esc r",
        "y",
        "y",
        "esc esc F",
        "esc",
        "esc",
        "enter",
        "! orders enter",
        "daily enter",
        "tab enter",
    ];
    prop_oneof![
        12 => prop::sample::select(keys).prop_map(Step::Key),
        5 => prop::sample::select(phrases).prop_map(Step::Phrase),
        1 => "(ry|Fy|\r|\n|\x1b\\[2J|\t|注|e\u{301}|\\{\\{|[ -~]){0,12}".prop_map(Step::Paste),
        2 => (0..130_u16, 0..40_u16).prop_map(|(x, y)| Step::Click(x, y)),
        1 => (0..130_u16, 0..40_u16, any::<bool>()).prop_map(|(x, y, down)| Step::Wheel(x, y, down)),
        1 => prop_oneof![(1..8_u16, 1..8_u16), (1..130_u16, 1..40_u16), Just((80, 24))].prop_map(|(x, y)| Step::Resize(x, y)),
        4 => any::<usize>().prop_map(Step::Work),
        8 => Just(Step::Draw),
        1 => Just(Step::FilesChanged),
    ]
}

/// Gives an event, and checks that it starts a write only as a user's confirmation of what the last frame showed.
fn give(ui: &mut Driver, frame: &str, event: Event) {
    let is_production = ui
        .app
        .target_info
        .as_ref()
        .is_some_and(|target_info| target_info.is_production);
    let may_write = match (ui.app.overlay(), &event) {
        _ if ui.app.launch.is_read_only || !frame.contains('╭') => false,
        (Some(Overlay::Plan(plan)), Event::Key(key)) => {
            match (key.to_string().as_str(), is_production) {
                ("enter", true) => {
                    ui.app.target_info.as_ref().unwrap().is_unlocked
                        && plan
                            .ready()
                            .is_some_and(|ready| ready.subject == plan.typed)
                }
                ("enter", false) => plan.is_on_go,
                (key, _) => key == "y" && !is_production,
            }
        }
        (Some(Overlay::Plan(plan)), Event::Click(_)) => {
            !is_production
                || plan
                    .ready()
                    .is_some_and(|ready| ready.subject == plan.typed)
        }
        _ => false,
    };
    let before = ui.writes;
    ui.give(event);
    assert!(
        ui.writes == before || may_write,
        "a write began on:\n{frame}"
    );
}

#[test]
fn chance_neither_panics_nor_writes_unconfirmed() {
    let project = shop();
    project.write(
        "models/注文.sql",
        &ORDERS.replace("amount,", "amount, '\x1b[2J' as \"e\u{301}\","),
    );
    project.write(
        "models/broken.sql",
        "{{ config(materialized='incremental') }} {% if %}",
    );
    add_order(&project, 799);
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    };
    // PROPTEST_CASES=2000 makes a long run of it.
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() {
        config.cases
    } else {
        6
    };
    let (writes, turn) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    let session = |steps: Vec<Step>| {
        let (target, is_read_only) =
            [("dev", false), ("prod", false), ("dev", true)][turn.replace(turn.get() + 1) % 3];
        let (mut ui, mut frame) = (Driver::new(&project, target, is_read_only), String::new());
        for step in steps {
            match step {
                Step::Key(key) => give(&mut ui, &frame, Event::Key(key)),
                Step::Phrase(words) => {
                    for word in words.split(' ') {
                        let keys = Key::parse(word).map_or_else(
                            || {
                                word.chars()
                                    .filter_map(|c| Key::parse(&c.to_string()))
                                    .collect()
                            },
                            |key| vec![key],
                        );
                        keys.into_iter()
                            .for_each(|key| give(&mut ui, &frame, Event::Key(key)));
                    }
                    frame = ui.work().screen();
                }
                Step::Paste(text) => give(&mut ui, "", Event::Paste(text)),
                Step::Click(x, y) => give(&mut ui, &frame, Event::Click(Position::new(x, y))),
                Step::Wheel(x, y, down) => give(
                    &mut ui,
                    "",
                    Event::Wheel(Position::new(x, y), if down { 1 } else { -1 }),
                ),
                Step::Resize(width, height) => ui.size = (width, height),
                Step::Work(_) if ui.waiting.is_empty() => {}
                Step::Work(which) => ui.work_on(which % ui.waiting.len()),
                Step::Draw => frame = ui.screen(),
                Step::FilesChanged => {
                    give(&mut ui, "", Event::FilesChanged);
                    ui.now += std::time::Duration::from_secs(1);
                }
            }
            assert!(
                !frame.contains(|c: char| c.is_control() && c != '\n'),
                "{frame:?}"
            );
        }
        writes.set(writes.get() + ui.writes);
        Ok(())
    };
    TestRunner::new(ProptestConfig { cases, ..config })
        .run(&prop::collection::vec(step(), 400), session)
        .unwrap();
    assert!(
        writes.get() > 0,
        "no write was ever confirmed, so the check above saw nothing"
    );
}

#[test]
fn every_screen_fits_every_small_size() {
    let project = shop();
    add_order(&project, 799);
    let mut ui = Driver::open(&project, "dev");
    for keys in [
        "j",
        "2",
        "c",
        "4",
        "5",
        "6",
        "7",
        "enter",
        "?",
        "esc :",
        "esc $",
        "esc a",
        "esc L",
        "esc o ctrl-r",
        "esc F",
        "y",
    ] {
        ui.size = (80, 24);
        ui.press(keys);
        for size in [1, 2, 3, 4, 5, 7, 12, 25]
            .into_iter()
            .flat_map(|width| (1..10).map(move |height| (width, height)))
        {
            ui.size = size;
            assert_eq!(ui.screen().lines().count(), usize::from(size.1));
        }
    }
}
