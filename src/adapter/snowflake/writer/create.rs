//! The DDL that a model's Snowflake config calls for.

use super::DIALECT;
use crate::diagnostic::Result;
use crate::execute::writer::{Purpose, TableSpec};
use crate::plan::contract::Contract;
use crate::plan::{enclosed, list};
use crate::project::Node;

/// `carries_grants` says that the old object's grants are kept whatever the config says.
fn clauses(node: &Node, carries_grants: bool) -> String {
    let config = &node.config;
    let grants = (carries_grants || copies_grants(node)).then(|| " copy grants".to_owned());
    let policy = config
        .text("row_access_policy")
        .map(|policy| format!(" with row access policy {policy}"));
    let tag = config
        .text("table_tag")
        .map(|tag| format!(" with tag ({tag})"));
    [grants, policy, tag].into_iter().flatten().collect()
}

pub fn copies_grants(node: &Node) -> bool {
    node.config.flag("copy_grants") == Some(true)
}

pub fn table(node: &Node, select: &str, spec: &TableSpec, carries_grants: bool) -> Result<String> {
    let contract = spec.contract.as_ref();
    let transient = if node.config.flag("transient") == Some(false) {
        ""
    } else {
        "transient "
    };
    let columns = contract
        .map(Contract::definition)
        .transpose()?
        .map(|columns| format!(" {columns}"))
        .unwrap_or_default();
    let table = &node.relation;
    let clauses = clauses(node, carries_grants);
    let rows = enclosed(&rows(node, select, spec));
    Ok(format!(
        "create or replace {transient}table {table}{columns}{clauses} as {rows}"
    ))
}

pub fn view(node: &Node, select: &str, is_secure: bool) -> String {
    let secure = if is_secure { "secure " } else { "" };
    format!(
        "create or replace {secure}view {}{} as {}",
        node.relation,
        clauses(node, false),
        enclosed(select)
    )
}

/// A select with its columns in the contract's order, and sorted so that the table starts out well
/// clustered.
pub fn rows(node: &Node, select: &str, spec: &TableSpec) -> String {
    let contract = spec.contract.as_ref();
    // Restored rows may lack the columns that the config names today.
    let keys = if spec.purpose == Purpose::Restore {
        Vec::new()
    } else {
        node.config.strings("cluster_by")
    };
    if contract.is_none() && keys.is_empty() {
        return select.to_owned();
    }
    let order = if keys.is_empty() {
        String::new()
    } else {
        format!(" order by {}", list(keys))
    };
    format!(
        "select {} from {} as model_subq{order}",
        contract.map_or("*".into(), Contract::column_list),
        enclosed(select)
    )
}

pub fn clustering(node: &Node) -> Vec<String> {
    let table = &node.relation;
    let keys = node.config.strings("cluster_by");
    if keys.is_empty() {
        return Vec::new();
    }
    let resume = (node.config.flag("automatic_clustering") == Some(true))
        .then(|| format!("alter table {table} resume recluster"));
    [format!("alter table {table} cluster by ({})", list(keys))]
        .into_iter()
        .chain(resume)
        .collect()
}

/// Whether its config or hooks say things of the table that only a new one is sure to take.
pub fn needs_new_table(node: &Node) -> bool {
    node.has_enforced_contract()
        || crate::plan::create::has_post_hooks(node)
        || ["transient", "row_access_policy", "table_tag"]
            .iter()
            .any(|name| node.config.get(name).is_some())
}

pub fn session_settings(node: &Node) -> impl Iterator<Item = String> {
    let given = |name| node.config.text(name).filter(|text| !text.is_empty());
    let tag = given("query_tag")
        .map(|tag| format!("alter session set query_tag = {}", DIALECT.literal(tag)));
    tag.into_iter()
        .chain(given("snowflake_warehouse").map(|warehouse| format!("use warehouse {warehouse}")))
}
