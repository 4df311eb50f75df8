//! The unique indexes that would stop a run, as grains that a dry run can count.

use crate::incremental::{Grain, GrainSource};
use crate::plan::Layout;
use crate::project::Node;

/// The columns of each unique index that the model's config would create.
pub(super) fn configured_unique_indexes(node: &Node) -> impl Iterator<Item = Vec<String>> {
    let indexes = node
        .config
        .items("indexes")
        .iter()
        .filter(|index| index["unique"] == true);
    indexes.filter_map(|index| serde_json::from_value(index["columns"].clone()).ok())
}

/// A run leaves a unique index to stop duplicates by itself, so a dry run must count them. An index
/// on an expression, or on more than a grain, is passed over.
pub(super) fn add_index_grains(
    grains: &mut Vec<Grain>,
    indexes: impl Iterator<Item = Vec<String>>,
    layout: &Layout,
) {
    for columns in indexes {
        let is_plain = columns
            .iter()
            .all(|column| layout.column_of(column).is_some());
        let columns = columns
            .iter()
            .filter_map(|column| layout.column_of(column))
            .map(|mapped| layout.name(mapped))
            .collect();
        let index = Grain {
            nulls_collide: false,
            ..Grain::of_key(columns, GrainSource::Index, None)
        };
        let is_implied = grains.iter().any(|grain| {
            grain.condition.is_none() && index.includes(&grain.columns, layout.dialect)
        });
        if is_plain && !is_implied {
            grains.push(index);
        }
    }
}
