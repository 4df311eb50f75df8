//! How a node's run ended, in dbt's words, which `on-run-end` hooks read too.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Success,
    Error,
    Skipped,
    Pass,
    Warn,
    Fail,
}

impl Status {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::Fail)
    }
}
