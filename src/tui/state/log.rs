//! The statements that were sent.

use std::collections::VecDeque;

use crate::warehouse::Sent;

/// When either limit is exceeded, the oldest statements are dropped.
const MAX_STATEMENTS: usize = 10_000;
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Log {
    /// The oldest first.
    pub statements: VecDeque<Sent>,
    pub dropped: u64,
    /// `None` follows the newest.
    cursor: Option<usize>,
    bytes: usize,
}

impl Log {
    pub fn push(&mut self, sent: Sent) {
        self.bytes += sent.sql.len();
        self.statements.push_back(sent);
        while self.statements.len() > MAX_STATEMENTS
            || self.bytes > MAX_BYTES && self.statements.len() > 1
        {
            self.bytes -= self
                .statements
                .pop_front()
                .map_or(0, |oldest| oldest.sql.len());
            self.dropped += 1;
            self.cursor = self.cursor.map(|cursor| cursor.saturating_sub(1));
        }
    }

    pub fn cursor(&self) -> usize {
        self.cursor
            .unwrap_or(self.statements.len().saturating_sub(1))
    }

    pub fn current(&self) -> Option<&Sent> {
        self.statements.get(self.cursor())
    }

    pub fn go_to(&mut self, position: usize) {
        self.cursor =
            Some(position).filter(|position| position.saturating_add(1) < self.statements.len());
    }
}
