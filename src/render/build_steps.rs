//! The macros that dbt's materializations call. highwater never calls them, so a model whose
//! project overrides one must be built by dbt.

use crate::project::{Materialization, Node};

pub(super) type Applies = fn(&Node) -> bool;

/// Each group of macros, with a test for the models that dbt calls it for. Strategy macros are not
/// listed, because highwater does call those.
pub(super) const STEPS: [(&[&str], Applies); 8] = [
    (&["create_table_as", "get_create_table_as_sql"], |node| {
        node.materialization() != Materialization::View
    }),
    (&["create_view_as", "get_create_view_as_sql"], |node| {
        node.materialization() == Materialization::View
    }),
    (
        &["should_full_refresh", "process_schema_changes"],
        Node::is_incremental,
    ),
    (
        &[
            "check_for_schema_changes",
            "sync_column_schemas",
            "alter_relation_add_remove_columns",
        ],
        |node| {
            node.is_incremental()
                && node
                    .config
                    .text("on_schema_change")
                    .is_some_and(|mode| mode != "ignore")
        },
    ),
    (&["run_hooks"], |node| {
        is_set(node, "pre_hook") || is_set(node, "post_hook")
    }),
    (&["create_indexes", "get_create_index_sql"], |node| {
        is_set(node, "indexes")
    }),
    (
        &["apply_grants", "get_grant_sql", "get_revoke_sql"],
        |node| is_set(node, "grants"),
    ),
    (
        &[
            "persist_docs",
            "alter_relation_comment",
            "alter_column_comment",
        ],
        |node| is_set(node, "persist_docs"),
    ),
];

fn is_set(node: &Node, name: &str) -> bool {
    node.config
        .items(name)
        .iter()
        .any(|item| item.as_object().is_none_or(|entries| !entries.is_empty()))
}
