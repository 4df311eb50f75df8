//! The tab that is open, and what has been read for the tabs.

use std::collections::HashMap;

use indexmap::IndexMap;
use strum::{Display, VariantArray};

use super::Scroll;
use crate::diagnostic::{Diagnostic, Result};
use crate::project::NodeId;
use crate::time::Period;
use crate::tui::action::Tab;
use crate::tui::work::{Depth, TabData, Topic};

/// The size of the cache of tab data. The oldest entries are evicted, so that memory stays bounded.
const MAX_ENTRIES: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum SqlView {
    Incremental,
    Full,
    Diff,
    Statements,
    File,
    #[strum(serialize = "query plan")]
    QueryPlan,
}

impl SqlView {
    pub fn next(self) -> Self {
        Self::VARIANTS[(self as usize + 1) % Self::VARIANTS.len()]
    }
}

pub struct Pane {
    pub tab: Tab,
    pub sql_view: SqlView,
    /// Until the user picks a view, it is the branch that the next run takes.
    pub is_view_chosen: bool,
    /// The period of the Days chart. `None` chooses one to suit the table.
    pub period: Option<Period>,
    /// The columns that the last check tried as a model's key.
    pub by: Option<(NodeId, Vec<String>)>,
    pub is_full_screen: bool,
    pub scroll: Scroll,
    /// The model, tab and view that `scroll` applies to. It is reset when they change.
    pub scrolled: Option<(NodeId, Tab, SqlView)>,
}

impl Default for Pane {
    fn default() -> Self {
        Self {
            tab: Tab::Why,
            sql_view: SqlView::Incremental,
            is_view_chosen: false,
            period: None,
            by: None,
            is_full_screen: false,
            scroll: Scroll::default(),
            scrolled: None,
        }
    }
}

impl Pane {
    /// What the open tab reads without being asked.
    pub fn light_topics(&self) -> &'static [Topic] {
        match (self.tab, self.sql_view) {
            (Tab::Why, _) => &[Topic::Findings, Topic::Gaps],
            (Tab::Days, _) => &[Topic::Gaps, Topic::Lateness],
            (Tab::Sql, SqlView::Incremental | SqlView::Full | SqlView::Diff) => &[Topic::Select],
            (Tab::Sql, SqlView::Statements) => &[Topic::Statements],
            (Tab::Sql, SqlView::QueryPlan) => &[Topic::QueryPlan],
            (Tab::Sql, SqlView::File) => &[Topic::Findings],
            (Tab::Check, _) => &[],
            (Tab::Config, _) => &[Topic::Table],
            (Tab::Lineage, _) => &[Topic::Outsiders],
            (Tab::History, _) => &[Topic::Timeline],
        }
    }
}

#[derive(Default)]
pub struct TabDataCache {
    known: IndexMap<(NodeId, Topic), (Depth, Result<TabData>)>,
    /// What each topic's running job was asked for.
    awaited: HashMap<Topic, (Depth, Vec<NodeId>)>,
}

impl TabDataCache {
    pub fn get(&self, model: NodeId, topic: Topic) -> Option<&Result<TabData>> {
        self.known
            .get(&(model, topic))
            .map(|(_, tab_data)| tab_data)
    }

    pub fn ready(&self, model: NodeId, topic: Topic) -> Option<&TabData> {
        self.get(model, topic)?.as_ref().ok()
    }

    pub fn is_awaited(&self, model: NodeId, topic: Topic) -> bool {
        self.awaited
            .get(&topic)
            .is_some_and(|(_, models)| models.contains(&model))
    }

    /// How deeply it was read, or is being read.
    pub fn depth(&self, model: NodeId, topic: Topic) -> Option<Depth> {
        let awaited = self
            .awaited
            .get(&topic)
            .filter(|(_, models)| models.contains(&model))
            .map(|(depth, _)| *depth);
        awaited.or_else(|| self.known.get(&(model, topic)).map(|(depth, _)| *depth))
    }

    pub fn await_for(&mut self, topic: Topic, models: &[NodeId], depth: Depth) {
        // The job being replaced may have delivered only a partial result, which is dropped.
        if let Some((Depth::Quick, cut_short)) =
            self.awaited.insert(topic, (depth, models.to_vec()))
        {
            for model in cut_short {
                self.known.shift_remove(&(model, topic));
            }
        }
        if !topic.starts_from_files() {
            self.known
                .retain(|(model, known), _| *known != topic || !models.contains(model));
        }
    }

    pub fn put(&mut self, model: NodeId, topic: Topic, tab_data: Result<TabData>) {
        let depth = self
            .awaited
            .get(&topic)
            .map_or(Depth::Full, |(depth, _)| *depth);
        self.known.insert((model, topic), (depth, tab_data));
        if self.known.len() > MAX_ENTRIES {
            self.known.shift_remove_index(0);
        }
    }

    /// Called when a topic's job ends. A model that got no result is recorded as failed, so that it
    /// is not requested again automatically.
    pub fn finish(&mut self, topic: Topic, error: Option<Diagnostic>) {
        let Some((depth, models)) = self.awaited.remove(&topic) else {
            return;
        };
        for model in models.into_iter().take(MAX_ENTRIES) {
            let unanswered = || {
                (
                    depth,
                    Err(error.clone().unwrap_or_else(Diagnostic::cancelled)),
                )
            };
            self.known
                .entry((model, topic))
                .or_insert_with(unanswered)
                .0 = depth;
        }
    }

    pub fn forget(&mut self, topic: Topic) {
        self.known.retain(|(_, known), _| *known != topic);
        self.awaited.remove(&topic);
    }

    pub fn forget_failures(&mut self) {
        self.known
            .retain(|(_, topic), (_, tab_data)| tab_data.is_ok() && !topic.starts_from_files());
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}
