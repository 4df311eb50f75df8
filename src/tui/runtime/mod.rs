//! The loop: wait for an event, update, carry out the effects, and draw if anything changed.

mod editor;
mod input;
mod jobs;
mod terminal;
mod watch;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::state::{App, Effect, Event};
use crate::diagnostic::{Diagnostic, Result};
use input::{Input, Signals};
use jobs::Jobs;
use terminal::Terminal;
use watch::Watch;

/// The longest that a burst of events may delay the next frame.
const MAX_FRAME_DELAY: Duration = Duration::from_millis(8);

enum Message {
    Event(Event),
    /// Terminal input. The reader pauses until these events are handled, so that an editor which
    /// one of them opens gets the keys.
    Typed(Vec<Event>),
}

struct Runtime {
    app: App,
    // Fields drop in order, so the terminal is restored before waiting for jobs to stop.
    terminal: Terminal,
    jobs: Jobs,
    watch: Watch,
    input: Input,
    signals: Signals,
    outcome: Option<Result<()>>,
}

pub fn run(app: App) -> Result<()> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Diagnostic::usage("the terminal UI needs a terminal")
            .hint("name a command, such as `highwater status`; `highwater --help` lists them"));
    }
    let broken = |error: io::Error| Diagnostic::usage(format!("cannot use the terminal: {error}"));
    let (sender, messages) = mpsc::channel();
    let mut runtime = Runtime {
        signals: Signals::listen(sender.clone()).map_err(broken)?,
        terminal: Terminal::take(app.has_mouse).map_err(broken)?,
        jobs: Jobs::new(sender.clone()),
        watch: Watch::new(sender.clone()),
        input: Input::read(sender),
        app,
        outcome: None,
    };
    runtime.event_loop(&messages).map_err(broken)?;
    runtime.outcome.take().unwrap_or(Ok(()))
}

impl Runtime {
    fn event_loop(&mut self, messages: &Receiver<Message>) -> io::Result<()> {
        self.handle(Event::Start)?;
        while self.outcome.is_none() {
            if self.app.needs_drawing {
                self.terminal.draw(&mut self.app)?;
            }
            let first = match messages.recv_timeout(self.app.next_tick().unwrap_or(Duration::MAX)) {
                Ok(message) => message,
                Err(RecvTimeoutError::Timeout) => Message::Event(Event::Tick),
                Err(RecvTimeoutError::Disconnected) => break,
            };
            let clock = Instant::now();
            let waiting = std::iter::from_fn(|| {
                (clock.elapsed() < MAX_FRAME_DELAY).then(|| messages.try_recv().ok())?
            });
            for message in std::iter::once(first).chain(waiting) {
                match message {
                    Message::Event(event) => self.handle(event)?,
                    Message::Typed(events) => {
                        events
                            .into_iter()
                            .try_for_each(|event| self.handle(event))?;
                        if self.outcome.is_none() {
                            self.input.resume();
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> io::Result<()> {
        if self.outcome.is_some() {
            return Ok(());
        }
        for effect in self.app.update(event, Timestamp::now()) {
            match effect {
                Effect::Start(job) => self.jobs.start(*job),
                Effect::Cancel(lane) => self.jobs.cancel(lane),
                Effect::Watch(root) => self.watch.start(root),
                Effect::Copy(text) => self.terminal.copy(&text)?,
                Effect::Mouse(is_on) => self.terminal.set_mouse(is_on)?,
                Effect::Repaint => self.terminal.reinitialize()?,
                Effect::Suspend => self.terminal.release_for(input::stop_job)??,
                Effect::Edit(path, line) => {
                    let edited = self
                        .terminal
                        .release_for(|| self.signals.ignoring_keys(|| editor::open(&path, line)))?;
                    self.handle(edited.map_or_else(Event::Problem, |()| Event::FilesChanged))?;
                }
                Effect::Quit(outcome) => self.outcome = Some(outcome),
            }
        }
        Ok(())
    }
}
