//! Keys and signals, each read on a thread that sleeps until there is one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use crossterm::event::{self, KeyEventKind, MouseButton, MouseEventKind};
use ratatui::layout::Position;
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::Message;
use crate::tui::key::Key;
use crate::tui::state::Event;

pub struct Input(Sender<()>);

impl Input {
    pub fn read(sender: Sender<Message>) -> Self {
        let (resume, resumed) = mpsc::channel();
        std::thread::spawn(move || {
            loop {
                let events = waiting_events().unwrap_or_else(|_| vec![Event::Terminate]);
                if sender.send(Message::Typed(events)).is_err() || resumed.recv().is_err() {
                    return;
                }
            }
        });
        Self(resume)
    }

    pub fn resume(&self) {
        // The reader ends only after this end is dropped.
        let _ = self.0.send(());
    }
}

/// Waits for one event, and takes those that came with it.
fn waiting_events() -> io::Result<Vec<Event>> {
    let mut events = vec![event::read()?];
    while events.len() < 4096 && event::poll(Duration::ZERO)? {
        events.push(event::read()?);
    }
    let is_burst = events.iter().filter(|event| event.is_key()).count() > 1;
    Ok(is_burst
        .then_some(Event::Burst)
        .into_iter()
        .chain(events.into_iter().filter_map(translate))
        .collect())
}

fn translate(event: event::Event) -> Option<Event> {
    match event {
        event::Event::Key(key) if key.kind != KeyEventKind::Release => Key::of(key).map(Event::Key),
        event::Event::Paste(text) => Some(Event::Paste(text)),
        event::Event::Resize(..) => Some(Event::Resize),
        event::Event::Mouse(mouse) => {
            let at = Position::new(mouse.column, mouse.row);
            match mouse.kind {
                MouseEventKind::Down(MouseButton::Left) => Some(Event::Click(at)),
                MouseEventKind::ScrollDown => Some(Event::Wheel(at, 1)),
                MouseEventKind::ScrollUp => Some(Event::Wheel(at, -1)),
                _ => None,
            }
        }
        _ => None,
    }
}

pub struct Signals {
    handle: signal_hook::iterator::Handle,
    is_terminal_released: Arc<AtomicBool>,
}

impl Signals {
    pub fn listen(sender: Sender<Message>) -> io::Result<Self> {
        let mut signals =
            signal_hook::iterator::Signals::new([SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGCONT])?;
        let listener = Self {
            handle: signals.handle(),
            is_terminal_released: Arc::default(),
        };
        let is_terminal_released = Arc::clone(&listener.is_terminal_released);
        std::thread::spawn(move || {
            for signal in signals.forever() {
                let event = match signal {
                    SIGINT | SIGQUIT if is_terminal_released.load(Ordering::SeqCst) => continue,
                    SIGCONT => Event::Continued,
                    _ => Event::Terminate,
                };
                let _ = sender.send(Message::Event(event));
            }
        });
        Ok(listener)
    }

    /// Runs `program`, such as an editor, while ignoring SIGINT and SIGQUIT, which are then meant
    /// for it.
    pub fn ignoring_keys<T>(&self, program: impl FnOnce() -> T) -> T {
        self.is_terminal_released.store(true, Ordering::SeqCst);
        let result = program();
        self.is_terminal_released.store(false, Ordering::SeqCst);
        result
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.handle.close();
    }
}

/// Suspends the process as Ctrl-Z does in a shell, and returns when it is resumed. Without job
/// control it returns at once.
pub fn stop_job() -> io::Result<()> {
    Ok(rustix::process::kill_current_process_group(
        rustix::process::Signal::TSTP,
    )?)
}
