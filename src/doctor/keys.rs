//! Whether the key names a row, and whether anything would notice if it did not.

use super::{Facts, Fault, KeyChange, fault};
use crate::guard::key_label;
use crate::incremental::filter::FilterKind;
use crate::incremental::{Grain, GrainSource};
use crate::plan::list;
use crate::project::ConstraintKind;
use crate::project::GenericTest;
use crate::sql::expression;
use crate::words::count;

pub fn changed(facts: &Facts) -> Option<Fault> {
    let KeyChange {
        rows,
        place,
        commit,
    } = facts.measured.rekeyed.clone()?;
    let place = place.unwrap_or_else(|| facts.config_place("unique_key"));
    let commit = commit
        .map(|commit| format!("; it was changed in {commit}"))
        .unwrap_or_default();
    fault(
        place,
        format!(
            "{} would come in again under another {}{commit}",
            count(rows, "stored row"),
            facts.key()
        ),
        "restore the old key, or recompute the stored keys with `highwater dedupe --by COLS --rekey EXPR`",
    )
}

pub fn not_in_model(facts: &Facts) -> Option<Fault> {
    let (columns, dialect) = (
        facts
            .measured
            .columns
            .as_ref()
            .filter(|_| facts.matches_by_key())?,
        facts.dialect(),
    );
    let absent = facts
        .key_columns()
        .into_iter()
        .find(|name| columns.iter().all(|column| column.name != *name))?;
    fault(
        facts.config_place("unique_key"),
        format!(
            "the key names {}, which the select does not give, so every run after the first fails",
            dialect.display_name(&absent)
        ),
        format!(
            "set unique_key to some of {}",
            list(
                columns
                    .iter()
                    .map(|column| dialect.display_name(&column.name))
            )
        ),
    )
}

pub fn not_unique(facts: &Facts) -> Option<Fault> {
    let is_of_key = |grain: &Grain| {
        grain.condition.is_none() && grain.includes(&facts.settings.key, facts.dialect())
    };
    let found = facts
        .measured
        .duplicates
        .iter()
        .find(|found| found.any() && is_of_key(&found.grain) && facts.matches_by_key())?;
    let places = [
        (found.in_table, "the table"),
        (found.in_batch, "the next batch"),
    ];
    let counts = places
        .iter()
        .filter(|(values, _)| *values > 0)
        .map(|(values, rows)| format!("{} in {rows}", count(*values, "value")));
    let example = found
        .keys
        .first()
        .map(|key| format!(", such as {}", key_label(found, key)))
        .unwrap_or_default();
    fault(
        facts.config_place("unique_key"),
        format!(
            "{} is repeated: {}{example}",
            found.grain.label(),
            list(counts)
        ),
        format!(
            "set unique_key to what names one row; `highwater check -s {} --by COLS` tries some columns",
            facts.node().name
        ),
    )
}

pub fn has_nulls(facts: &Facts) -> Option<Fault> {
    let rows = Some(facts.measured.null_keys).filter(|rows| *rows > 0 && facts.matches_by_key())?;
    let who = if facts.settings.key.len() > 1 {
        "dbt"
    } else {
        "a run"
    };
    fault(
        facts.config_place("unique_key"),
        format!(
            "{} has a NULL in {}; {who} never matches those, and adds a copy each time",
            facts.key(),
            count(rows, "row")
        ),
        "coalesce the key's columns in the select, or filter those rows out",
    )
}

pub fn wider_than_grain(facts: &Facts) -> Option<Fault> {
    let key = Grain::of_key(facts.settings.key.clone(), GrainSource::UniqueKey, None);
    let is_narrower = |grain: &&Grain| {
        grain.condition.is_none()
            && grain.columns.len() < key.columns.len()
            && key.includes(&grain.columns, facts.dialect())
    };
    let grain = facts
        .grains
        .iter()
        .find(is_narrower)
        .filter(|_| facts.matches_by_key() && !facts.has_deleting_hook)?;
    fault(
        facts.config_place("unique_key"),
        format!(
            "a test wants {} unique, but rows are matched by {}, so one that changes in the rest comes in twice",
            grain.label(),
            facts.key()
        ),
        format!("unique_key={}", as_config(&grain.columns)),
    )
}

pub fn append_overlaps(facts: &Facts) -> Option<Fault> {
    let filter = &facts.filter;
    let is_made_up_for = facts.has_deleting_hook || facts.shape.reads_stored_rows;
    if !facts.appends()
        || is_made_up_for
        || !matches!(filter.kind, FilterKind::Watermark | FilterKind::Clock)
    {
        return None;
    }
    let overlap = match filter.window.text.as_str() {
        "unknown" => return None,
        "none" if filter.inclusive => "`>=` takes the rows at the cutoff again".into(),
        "none" => return None,
        window => format!("the window of {window} takes stored rows again"),
    };
    let key = facts
        .grains
        .first()
        .map(|grain| &grain.columns)
        .or(Some(&facts.settings.key).filter(|key| !key.is_empty()));
    fault(
        facts.filter_place(),
        format!("rows are appended and {overlap}, so each run duplicates them"),
        format!(
            "incremental_strategy='merge', unique_key={}",
            key.map_or("'<id>'".into(), |key| as_config(key))
        ),
    )
}

pub fn append_untested(facts: &Facts) -> Option<Fault> {
    if !facts.appends()
        || facts.has_deleting_hook
        || facts.tests().any(tests_uniqueness)
        || is_unique_otherwise(facts)
    {
        return None;
    }
    let how = match (
        facts.settings.strategy.name(),
        facts.settings.key.is_empty(),
    ) {
        ("append", true) => "rows are appended".into(),
        ("append", false) => "`append` passes over the unique_key".into(),
        (strategy, _) => format!("with no unique_key, `{strategy}` appends"),
    };
    fault(
        facts.config_place("incremental_strategy"),
        format!("{how}, and no test would notice a duplicate"),
        unique_test(&facts.settings.key),
    )
}

pub fn not_tested(facts: &Facts) -> Option<Fault> {
    let (key, dialect) = (&facts.settings.key, facts.dialect());
    let columns = facts.key_columns();
    let constraints = || {
        let of_columns = facts
            .node()
            .columns
            .iter()
            .filter(|column| columns.contains(&dialect.stored_name(&column.name)));
        of_columns
            .flat_map(|column| &column.constraints)
            .chain(&facts.node().constraints)
    };
    let is_on_key = |test: &&GenericTest| {
        test.column.as_ref().is_none_or(|sql| {
            expression::names(sql, dialect)
                .iter()
                .any(|name| columns.contains(name))
        })
    };
    // Where a key is an expression or may name a group, any test of uniqueness may be the fitting one.
    let any_will_do = columns.len() != 1 || !facts.settings.merges_by_key(dialect);
    let is_unique = is_unique_otherwise(facts)
        || facts
            .tests()
            .filter(|test| any_will_do || is_on_key(test))
            .any(tests_uniqueness);
    let names_a_row = facts.settings.merges_by_key(dialect)
        || facts
            .tests()
            .filter(is_on_key)
            .any(|test| test.name == "unique");
    let is_present = key.len() != 1
        || columns.len() != 1
        || (is_unique && !names_a_row)
        || facts
            .tests()
            .filter(is_on_key)
            .any(|test| test.name.contains("null") || test.name.contains("primary_key"))
        || constraints().any(|constraint| {
            matches!(
                constraint.kind,
                ConstraintKind::NotNull | ConstraintKind::PrimaryKey
            )
        });
    let lacking: Vec<_> = [(is_unique, "unique"), (is_present, "not_null")]
        .into_iter()
        .filter(|(has, _)| !has)
        .map(|(_, test)| test)
        .collect();
    if !facts.matches_by_key() || facts.shape.is_placeholder || lacking.is_empty() {
        return None;
    }
    fault(
        facts.properties_place(),
        format!(
            "the key {} has no {} test",
            facts.key(),
            lacking.join(" or ")
        ),
        unique_test(key),
    )
}

fn tests_uniqueness(test: &GenericTest) -> bool {
    ["uniq", "duplicate", "primary_key"]
        .iter()
        .any(|word| test.name.contains(word))
}

/// By a test written as SQL, or by an index or a constraint that Postgres enforces.
fn is_unique_otherwise(facts: &Facts) -> bool {
    let node = facts.node();
    let is_configured = node
        .config
        .items("indexes")
        .iter()
        .any(|index| index["unique"] == true);
    let mut constraints = node
        .constraints
        .iter()
        .chain(node.columns.iter().flat_map(|column| &column.constraints));
    let is_promised = node.has_enforced_contract()
        && constraints.any(|constraint| {
            matches!(
                constraint.kind,
                ConstraintKind::Unique | ConstraintKind::PrimaryKey
            )
        });
    let is_indexed = facts
        .measured
        .table
        .iter()
        .flat_map(|table| &table.indexes)
        .any(|index| index.is_unique);
    let is_enforced = facts.dialect() == crate::sql::Dialect::Postgres
        && (is_configured || is_promised || is_indexed);
    is_enforced || facts.has_singular_test_with(&["having", "count(distinct"])
}

fn unique_test(key: &[String]) -> String {
    match key {
        [] => "columns: [{name: <id>, data_tests: [unique, not_null]}]".into(),
        [only] => format!("columns: [{{name: {only}, data_tests: [unique, not_null]}}]"),
        _ => format!(
            "data_tests: [{{dbt_utils.unique_combination_of_columns: {{combination_of_columns: [{}]}}}}]",
            list(key)
        ),
    }
}

/// `'id'`, or `['day', 'shop']`.
pub fn as_config(columns: &[String]) -> String {
    let items = list(
        columns
            .iter()
            .map(|column| format!("'{}'", column.replace('\'', "\\'"))),
    );
    if columns.len() == 1 {
        items
    } else {
        format!("[{items}]")
    }
}
