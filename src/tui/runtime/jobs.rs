//! Runs background jobs, with one thread for each busy lane. A new job cancels the lane's running
//! job, and replaces its queued one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Message;
use crate::diagnostic::{Diagnostic, catch_panic};
use crate::ops::{STACK_BYTES, StatementLog};
use crate::tui::state::Event;
use crate::tui::work::{self, Job, JobEvent, Lane};
use crate::warehouse::Cancel;

/// How long quitting waits for cancel requests to reach the server, and below, for a write to roll
/// back.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);
const WRITE_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
struct LaneState {
    running: Cancel,
    waiting: Option<Job>,
}

#[derive(Clone)]
struct Shared {
    /// A lane is here for as long as its thread lives.
    lanes: Arc<(Mutex<HashMap<Lane, LaneState>>, Condvar)>,
    sender: Sender<Message>,
    log: StatementLog,
}

pub struct Jobs(Shared);

impl Jobs {
    pub fn new(sender: Sender<Message>) -> Self {
        let for_log = sender.clone();
        let log = Arc::new(move |sent| drop(for_log.send(Message::Event(Event::Sent(sent)))));
        Self(Shared {
            lanes: Arc::default(),
            sender,
            log,
        })
    }

    pub fn start(&self, job: Job) {
        let id = job.id;
        let mut lanes = self.0.lanes.0.lock();
        if let Some(slot) = lanes.get_mut(&id.lane) {
            slot.running.cancel();
            slot.waiting = Some(job);
            return;
        }
        let shared = self.0.clone();
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        match thread.spawn(move || shared.serve(id.lane)) {
            Ok(_) => {
                let slot = LaneState {
                    running: Cancel::default(),
                    waiting: Some(job),
                };
                lanes.insert(id.lane, slot);
            }
            Err(error) => {
                let error = Diagnostic::usage(format!("cannot start a thread: {error}"));
                self.0.report(id, JobEvent::Ended(Err(error)));
            }
        }
    }

    pub fn cancel(&self, lane: Lane) {
        if let Some(slot) = self.0.lanes.0.lock().get_mut(&lane) {
            slot.running.cancel();
            if let Some(job) = slot.waiting.take() {
                self.0
                    .report(job.id, JobEvent::Ended(Err(Diagnostic::cancelled())));
            }
        }
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        let (lanes, idle) = &*self.0.lanes;
        let mut lanes = lanes.lock();
        for slot in lanes.values_mut() {
            slot.running.cancel();
            slot.waiting = None;
        }
        let deadline = Instant::now()
            + if lanes.contains_key(&Lane::Write) {
                WRITE_SHUTDOWN_TIMEOUT
            } else {
                SHUTDOWN_TIMEOUT
            };
        idle.wait_while_until(&mut lanes, |lanes| !lanes.is_empty(), deadline);
    }
}

impl Shared {
    fn serve(&self, lane: Lane) {
        while let Some((Job { id, task }, cancel)) = self.next(lane) {
            let report = |event| self.report(id, event);
            let performed = catch_panic(|| {
                work::perform(task, &self.log, &cancel, &report);
                Ok(())
            });
            if performed.is_err() {
                report(JobEvent::Ended(performed));
            }
        }
    }

    fn next(&self, lane: Lane) -> Option<(Job, Cancel)> {
        let mut lanes = self.lanes.0.lock();
        let slot = lanes.get_mut(&lane)?;
        let Some(job) = slot.waiting.take() else {
            lanes.remove(&lane);
            self.lanes.1.notify_all();
            return None;
        };
        slot.running = Cancel::default();
        Some((job, slot.running.clone()))
    }

    fn report(&self, id: work::JobId, event: JobEvent) {
        // Nobody listens once the UI has closed.
        let _ = self
            .sender
            .send(Message::Event(Event::JobEvent(id, Box::new(event))));
    }
}
