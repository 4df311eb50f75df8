//! The columns that differ from run to run, because the clock or chance makes them, here or upstream.

use jiff::Timestamp;

use super::filter::items;
use crate::project::{NodeId, Project, reachable};
use crate::render::{Renderer, Request};
use crate::sql::Output;
use crate::time::Period;

/// A model, after the ancestors that it reaches through none but these materializations.
pub fn built_from(project: &Project, model: NodeId, kinds: &[&str]) -> Vec<NodeId> {
    let counts = |id: NodeId| id == model || kinds.contains(&project[id].materialized());
    let above = reachable(&[model], |id| {
        if counts(id) {
            &project[id].parents
        } else {
            &[]
        }
    });
    above
        .into_iter()
        .filter(|&id| counts(id))
        .chain([model])
        .collect()
}

/// Their catalog names. `select` is the model's own, rendered.
pub fn volatile_columns(renderer: &Renderer, model: NodeId, select: &str) -> Vec<String> {
    let mut names = Vec::new();
    for id in built_from(renderer.project(), model, &["view", "ephemeral", "table"]) {
        match id == model {
            true => items::add_volatile(&mut names, &outputs_in(renderer, id, select)),
            false => items::add_volatile(&mut names, outputs_of(renderer, id)),
        }
    }
    names
}

/// What a node's full select makes, as far as it can be rendered without a warehouse.
pub fn outputs_of(renderer: &Renderer, id: NodeId) -> &[Output] {
    renderer.outputs(id, || {
        let rendered = renderer.open(id, Request::default()).select();
        rendered
            .map(|rendered| outputs_in(renderer, id, &rendered.sql))
            .unwrap_or_default()
    })
}

fn outputs_in(renderer: &Renderer, id: NodeId, select: &str) -> Vec<Output> {
    let (project, now) = (renderer.project(), Timestamp::now());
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
