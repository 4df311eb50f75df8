//! Which jobs run, and when the next ones start.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{App, Effect, Outage, Row};
use crate::diagnostic::Diagnostic;
use crate::ops::status::{Effort, State};
use crate::project::{NodeId, reachable};
use crate::tui::Launch;
use crate::tui::action::Tab;
use crate::tui::work::{Depth, Job, JobId, Lane, Question, Task, Topic};

const MAX_RETRY_SECONDS: u64 = 30;

#[derive(Default)]
pub struct Jobs {
    running: HashMap<Lane, (u64, Timestamp)>,
    last_serial: u64,
    /// How many models a running job has compared, and of how many.
    pub compared: HashMap<Lane, (usize, usize)>,
    pub reload_at: Option<Timestamp>,
    pub reconnect_at: Option<Timestamp>,
    /// The user requested the load in progress, so it may send billed queries and re-sort the list.
    pub is_load_asked: bool,
}

impl Jobs {
    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn started(&self, lane: Lane) -> Option<Timestamp> {
        self.running.get(&lane).map(|(_, started)| *started)
    }

    pub fn is_current(&self, id: JobId) -> bool {
        self.running
            .get(&id.lane)
            .is_some_and(|(serial, _)| *serial == id.serial)
    }

    pub fn lanes(&self) -> Vec<Lane> {
        self.running.keys().copied().collect()
    }
}

impl App {
    pub(super) fn start(&mut self, lane: Lane, task: Task) {
        self.jobs.last_serial += 1;
        self.jobs.compared.remove(&lane);
        self.jobs
            .running
            .insert(lane, (self.jobs.last_serial, self.now));
        self.effects.push(Effect::Start(
            Job {
                id: JobId {
                    lane,
                    serial: self.jobs.last_serial,
                },
                task,
            }
            .into(),
        ));
    }

    pub(super) fn end(&mut self, lane: Lane) {
        self.jobs.running.remove(&lane);
    }

    /// Cancels a read-only job, and ignores any events that it still sends.
    pub(super) fn abandon(&mut self, lane: Lane) {
        if self.jobs.running.remove(&lane).is_some() {
            self.effects.push(Effect::Cancel(lane));
        }
    }

    pub(super) fn open(&mut self, launch: Launch, keeps_connections: bool) {
        let open = if keeps_connections {
            self.workspace().cloned()
        } else {
            None
        };
        self.jobs.is_load_asked |= open.is_none();
        self.start(Lane::Project, Task::Open(launch, open));
    }

    pub(super) fn load_status(&mut self) {
        let Some(workspace) = self.workspace().cloned() else {
            return;
        };
        self.start(
            Lane::Status,
            Task::LoadStatus {
                workspace,
                models: self.list.described.clone(),
                effort: Effort::Glance,
            },
        );
    }

    /// Reads the chosen models' states, however long that takes.
    pub(super) fn measure(&mut self) {
        self.measure_models(&self.list.chosen(), Effort::Patient);
    }

    /// Compares the marked models whole, or else all that are listed.
    pub(super) fn verify(&mut self) {
        self.measure_models(&self.marked_or_listed(), Effort::Verify);
    }

    fn marked_or_listed(&self) -> Vec<NodeId> {
        let list = &self.list;
        if list.marked() > 0 {
            return list.chosen();
        }
        list.shown
            .iter()
            .map(|&at| list.rows[at].model.id)
            .collect()
    }

    pub(super) fn measure_models(&mut self, chosen: &[NodeId], effort: Effort) {
        let Some(workspace) = self.workspace().cloned() else {
            return;
        };
        // A model's state depends on any drifted model above it, so those are measured too.
        let above = reachable(chosen, |id| &workspace.project()[id].parents);
        let is_cause = |id| {
            above.contains(&id) && self.list.row(id).and_then(Row::state) == Some(State::Drifted)
        };
        let models = self
            .list
            .described
            .iter()
            .filter(|model| chosen.contains(&model.id) || is_cause(model.id))
            .cloned()
            .collect();
        self.start(
            Lane::Measure,
            Task::LoadStatus {
                workspace,
                models,
                effort,
            },
        );
    }

    /// Runs `doctor` on the marked models, or else on all that are listed.
    pub(super) fn examine(&mut self, is_online: bool) {
        let Some(workspace) = self.workspace().cloned() else {
            return;
        };
        let models = self.marked_or_listed();
        self.start(
            Lane::Doctor,
            Task::Examine {
                workspace,
                models,
                is_online,
            },
        );
    }

    /// Drops what was read of the models, since their files or their tables have changed.
    pub(super) fn forget_tab_data(&mut self) {
        self.tab_cache.clear();
        self.pane.by = None;
        for lane in self
            .jobs
            .lanes()
            .into_iter()
            .filter(|lane| matches!(lane, Lane::Topic(_)))
        {
            self.abandon(lane);
        }
    }

    pub(super) fn read(&mut self, models: Vec<NodeId>, topic: Topic, depth: Depth) {
        let Some(workspace) = self.workspace().cloned() else {
            return;
        };
        self.tab_cache.await_for(topic, &models, depth);
        let question = Question {
            topic,
            depth,
            by: self.tried_key().to_vec(),
            period: self.pane.period,
            with_rebuild: models
                .iter()
                .any(|&id| self.tab_cache.depth(id, Topic::Drift).is_some()),
        };
        self.start(
            Lane::Topic(topic),
            Task::Read {
                workspace,
                models,
                question,
            },
        );
    }

    /// What the open tab shows of the model under the cursor.
    pub(super) fn shown_topics(&self) -> Vec<Topic> {
        let status = self.list.current().and_then(|row| row.verdict.as_ref());
        let mut topics = self.pane.light_topics().to_vec();
        if self.pane.tab == Tab::Why && status.is_some_and(|status| status.has_drift) {
            topics.push(Topic::WrongRows);
        }
        topics
    }

    /// Starts the cheap reads that the open tab still needs. Expensive ones wait for a key press.
    pub(super) fn read_what_is_shown(&mut self) {
        let (Some(target_info), Some(id)) = (
            &self.target_info,
            self.list.current().map(|row| row.model.id),
        ) else {
            return;
        };
        // A read holds locks that a write would have to wait for.
        let is_online =
            target_info.outage.is_none() && target_info.was_reached && !self.is_writing();
        let is_metered = self.is_metered();
        for topic in self.shown_topics() {
            // Listing the statements and explaining the query both render the model, which may send
            // its own queries.
            let needs_full_read = matches!(topic, Topic::Statements | Topic::QueryPlan);
            let may_query = is_online && (!is_metered || topic.is_catalog());
            let depth = if may_query && needs_full_read {
                Depth::Full
            } else if may_query {
                Depth::Quick
            } else if topic.starts_from_files() {
                Depth::Files
            } else {
                continue;
            };
            if self
                .tab_cache
                .depth(id, topic)
                .is_none_or(|known| known == Depth::Files && depth != known)
            {
                self.read(vec![id], topic, depth);
            }
        }
    }

    /// Whether queries are billed, in which case they are sent only on a key press.
    pub fn is_metered(&self) -> bool {
        self.workspace()
            .is_some_and(|workspace| workspace.dialect().capabilities().bills_queries)
    }

    pub(super) fn fire_timers(&mut self) {
        let now = self.now;
        // A load under way may be of another target, and must not be replaced by this one.
        if self.jobs.started(Lane::Project).is_none()
            && self.jobs.reload_at.take_if(|at| *at <= now).is_some()
        {
            self.open(self.launch.clone(), true);
        } else if self.jobs.reload_at.is_some_and(|at| at <= now) {
            self.jobs.reload_at = Some(self.after(super::TICK));
        }
        if self.jobs.reconnect_at.take_if(|at| *at <= now).is_some()
            && let Some(workspace) = self.workspace().cloned()
        {
            self.start(Lane::Connect, Task::Connect(workspace));
        }
    }

    pub(super) fn lose_connection(&mut self, error: Diagnostic, was_retry: bool) {
        let is_metered = self.is_metered();
        let Some(target_info) = &mut self.target_info else {
            return;
        };
        let attempts = target_info
            .outage
            .as_ref()
            .map_or(0, |outage| outage.attempts)
            + u32::from(was_retry);
        target_info.outage = Some(Outage { error, attempts });
        // Snowflake locks an account after five failed sign-ins, and each try may open a browser or
        // ring a phone.
        let may_retry = !is_metered || target_info.was_reached && attempts < 3;
        let seconds = if is_metered {
            MAX_RETRY_SECONDS
        } else {
            2_u64.saturating_pow(attempts).min(MAX_RETRY_SECONDS)
        };
        self.jobs.reconnect_at = may_retry.then(|| self.after(Duration::from_secs(seconds)));
    }

    pub(super) fn regain_connection(&mut self) -> bool {
        self.jobs.reconnect_at = None;
        let was_lost = self
            .target_info
            .as_mut()
            .and_then(|target_info| target_info.outage.take())
            .is_some();
        if was_lost {
            self.tab_cache.forget_failures();
        }
        was_lost
    }
}
