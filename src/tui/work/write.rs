//! Carries out a confirmed order, and passes on how it goes.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::{ConfirmedWrite, JobEvent, LockWait, Tell, WriteEvent};
use crate::diagnostic::Result;
use crate::execute::{Observer, Progress};
use crate::ops::idempotency::idempotency;
use crate::ops::run::{self, Listener, RunReport};
use crate::ops::{Report, Status, Workspace, dedupe, repair, undo};
use crate::project::NodeId;
use crate::warehouse::Cancel;

pub fn write(
    workspace: &Workspace,
    order: &ConfirmedWrite,
    cancel: &Cancel,
    tell: Tell,
) -> Result<()> {
    let relay = Relay { tell, cancel };
    let report = match order {
        ConfirmedWrite::Run(request) => run::run(workspace, request, &relay, cancel)?,
        ConfirmedWrite::Repair(plan) => repair::repair(workspace, plan, &relay, cancel)?,
        ConfirmedWrite::Dedupe(plan) => dedupe::dedupe(workspace, plan, &relay, cancel)?,
        ConfirmedWrite::Idempotency(models) => {
            models
                .iter()
                .take_while(|_| !cancel.is_cancelled())
                .for_each(|&id| try_twice(workspace, id, &relay));
            RunReport::default()
        }
        ConfirmedWrite::Undo(plans, options) => RunReport {
            results: undo::undo(workspace, plans, options, &relay, cancel)?,
            notes: Vec::new(),
        },
    };
    report
        .results
        .iter()
        .for_each(|result| relay.finished(result));
    relay.tell(WriteEvent::Notes(report.notes));
    Ok(())
}

fn try_twice(workspace: &Workspace, id: NodeId, relay: &Relay) {
    let (node, started) = (&workspace.project()[id], jiff::Timestamp::now());
    relay.started(&node.name);
    let tried = idempotency(workspace, id, relay.cancel);
    relay.finished(&Report {
        status: tried.idempotent.map_or(Status::Error, |is_same| {
            if is_same { Status::Pass } else { Status::Fail }
        }),
        message: tried
            .error
            .as_ref()
            .map_or_else(|| tried.summary(), |error| error.message.clone()),
        name: tried.name,
        kind: node.kind,
        started,
        seconds: jiff::Timestamp::now().duration_since(started).as_secs_f64(),
        outcome: None,
        failures: None,
        notes: tried.notes,
        error: tried.error,
    });
}

struct Relay<'a> {
    tell: Tell<'a>,
    cancel: &'a Cancel,
}

impl Relay<'_> {
    fn tell(&self, news: WriteEvent) {
        (self.tell)(JobEvent::Write(news));
    }
}

impl Observer for Relay<'_> {
    fn progress(&self, model: &str, progress: Progress) {
        self.tell(WriteEvent::Progress(model.to_owned(), progress));
    }

    fn keep_waiting(&self, model: &str, blocker: &str) -> bool {
        let (keep_waiting, answer) = mpsc::channel();
        self.tell(WriteEvent::LockWait(LockWait {
            model: model.to_owned(),
            blocker: blocker.to_owned(),
            keep_waiting,
        }));
        loop {
            match answer.recv_timeout(Duration::from_millis(50)) {
                Err(RecvTimeoutError::Timeout) if !self.cancel.is_cancelled() => {}
                answer => return answer.is_ok(),
            }
        }
    }
}

impl Listener for Relay<'_> {
    fn started(&self, name: &str) {
        self.tell(WriteEvent::Started(name.to_owned()));
    }

    fn finished(&self, report: &Report) {
        self.tell(WriteEvent::Finished(report.clone().into()));
    }

    fn output(&self, from: &str, line: &str) {
        self.tell(WriteEvent::Output(format!("{from} | {line}")));
    }
}
