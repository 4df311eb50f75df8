//! Finds volatile columns: those that depend on the current time or a random number, in a model or
//! upstream of it.

use jiff::Timestamp;

use super::filter::items;
use crate::project::{Materialization, NodeId, Project, reachable};
use crate::render::{Renderer, Request};
use crate::sql::Output;
use crate::time::Period;

/// The ancestors that a model reaches through these materializations alone, in dependency order,
/// and then the model itself.
pub fn built_from(project: &Project, model: NodeId, through: &[Materialization]) -> Vec<NodeId> {
    let is_followed = |id: NodeId| id == model || through.contains(&project[id].materialization());
    let ancestors = reachable(&[model], |id| {
        if is_followed(id) {
            &project[id].parents
        } else {
            &[]
        }
    });
    ancestors
        .into_iter()
        .filter(|&id| is_followed(id))
        .chain([model])
        .collect()
}

/// The catalog names of a model's volatile columns. `select` is its rendered SQL.
pub fn volatile_columns(renderer: &Renderer, model: NodeId, select: &str) -> Vec<String> {
    let mut names = Vec::new();
    let through = [
        Materialization::View,
        Materialization::Ephemeral,
        Materialization::Table,
    ];
    for id in built_from(renderer.project(), model, &through) {
        if id == model {
            items::add_volatile(&mut names, &outputs_in(renderer, id, select));
        } else {
            items::add_volatile(&mut names, outputs_of(renderer, id));
        }
    }
    names
}

/// The output columns of a node's full select, rendered offline.
pub fn outputs_of(renderer: &Renderer, id: NodeId) -> &[Output] {
    renderer.outputs(id, || {
        let rendered = renderer.open(id, Request::default()).select();
        rendered
            .map(|rendered| outputs_in(renderer, id, &rendered.sql))
            .unwrap_or_default()
    })
}

fn outputs_in(renderer: &Renderer, id: NodeId, select: &str) -> Vec<Output> {
    let project = renderer.project();
    let now = Timestamp::now();
    let days = [-1, 0, 1].map(|days| Period::Day.add(now, days).strftime("%Y-%m-%d").to_string());
    let invocation = renderer
        .open(id, Request::default())
        .text("{{ invocation_id }}")
        .ok();
    let node = &project[id];
    let is_made_now = |text: &str| {
        days.iter()
            .chain(&invocation)
            .any(|mark| text.contains(mark) && !node.raw_sql.contains(mark))
    };
    items::outputs(select, &node.relation, project.target.dialect, &is_made_now)
}
