//! How dbt builds a node.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Materialization<'a> {
    View,
    Table,
    Incremental,
    Ephemeral,
    /// Any other, by name: `materialized_view`, a custom one, or the kind of a node that is not a
    /// model, such as `seed`.
    Other(&'a str),
}

impl<'a> Materialization<'a> {
    pub(super) fn named(name: &'a str) -> Self {
        match name {
            "view" => Self::View,
            "table" => Self::Table,
            "incremental" => Self::Incremental,
            "ephemeral" => Self::Ephemeral,
            other => Self::Other(other),
        }
    }
}
