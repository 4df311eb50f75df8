//! A sentence of a write's plan, with its kind, so that each front end can style it.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PlanLine {
    Text(String),
    /// It tells of rows that will be deleted.
    Deletion(String),
    Note(String),
}

impl fmt::Display for PlanLine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) | Self::Deletion(text) => f.write_str(text),
            Self::Note(text) => write!(f, "note: {text}"),
        }
    }
}
