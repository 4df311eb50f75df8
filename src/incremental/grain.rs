//! What must be unique in a model.

use serde::Serialize;

use super::Settings;
use crate::diagnostic::Place;
use crate::project::{Node, NodeId, Project};
use crate::sql::{Dialect, expression, script};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GrainSource {
    UniqueKey,
    Test,
    /// Asked for with `--by`.
    Request,
    /// A unique index of the table.
    Index,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Grain {
    /// Columns and expressions, as written.
    pub columns: Vec<String>,
    /// A test's `where`: only the rows that meet it must be unique.
    pub condition: Option<String>,
    /// Whether two rows with NULL in the same place are duplicates. Otherwise a row with a NULL is
    /// never one.
    pub nulls_collide: bool,
    pub source: GrainSource,
    pub place: Option<Place>,
    /// A test demands it, whatever its source.
    #[serde(skip)]
    pub is_tested: bool,
}

impl Grain {
    /// A key's own rule: NULL matches NULL in a composite key, and nothing in a single column.
    pub fn of_key(columns: Vec<String>, source: GrainSource, place: Option<Place>) -> Self {
        Self {
            nulls_collide: columns.len() > 1,
            columns,
            condition: None,
            source,
            place,
            is_tested: false,
        }
    }

    /// The model's grains, each once, the one with the fewest columns first.
    pub fn all(project: &Project, model: NodeId, settings: &Settings) -> Vec<Self> {
        let node = &project[model];
        let dialect = project.target.dialect;
        let key = settings.merges_by_key(dialect).then(|| {
            Self::of_key(
                settings.key.clone(),
                GrainSource::UniqueKey,
                node.config.place("unique_key"),
            )
        });
        let tests = project
            .tests_of(model)
            .into_iter()
            .filter_map(|test| Self::of_test(&project[test], model, dialect));
        let mut grains: Vec<Self> = Vec::new();
        for grain in key.into_iter().chain(tests) {
            match grains
                .iter_mut()
                .find(|known| known.is_same(&grain, dialect))
            {
                Some(known) => known.is_tested = true,
                None => grains.push(grain),
            }
        }
        grains.sort_by_key(|grain| grain.columns.len());
        grains
    }

    /// Stops counting rows with a NULL in the model's key as duplicates, where that NULL means
    /// "unknown".
    pub fn let_null_keys_repeat(grains: &mut [Self]) {
        for grain in grains {
            if grain.source == GrainSource::UniqueKey && !grain.is_tested {
                grain.nulls_collide = false;
            }
        }
    }

    /// The grain of a uniqueness test that one duplicate would fail.
    fn of_test(node: &Node, model: NodeId, dialect: Dialect) -> Option<Self> {
        let test = node
            .test
            .as_ref()
            .filter(|test| test.attached == Some(model) && !test.is_overridden)?;
        let (columns, nulls_collide) = match test.name.as_str() {
            "unique"
                if test
                    .namespace
                    .as_deref()
                    .is_none_or(|namespace| namespace == "dbt") =>
            {
                (vec![test.column.clone()?], false)
            }
            "unique_combination_of_columns" => {
                let is_quoted = test
                    .arguments
                    .get("quote_columns")
                    .is_some_and(|flag| flag == true);
                let mut columns = Vec::new();
                for item in test.arguments.get("combination_of_columns")?.as_array()? {
                    let item = item.as_str()?;
                    if is_quoted {
                        columns.push(dialect.quote(item));
                    } else {
                        columns.extend(
                            script::list_items(item, dialect)
                                .into_iter()
                                .map(str::to_owned),
                        );
                    }
                }
                (columns, true)
            }
            _ => return None,
        };
        let condition = node
            .config
            .text("where")
            .filter(|text| !text.trim().is_empty())
            .map(str::to_owned);
        let grain = Self {
            columns,
            condition,
            nulls_collide,
            source: GrainSource::Test,
            place: Some(node.place.clone()),
            is_tested: true,
        };
        (node.is_enabled() && fails_on_one_row(node) && !grain.columns.is_empty()).then_some(grain)
    }

    fn is_same(&self, other: &Self, dialect: Dialect) -> bool {
        (self.nulls_collide, &self.condition) == (other.nulls_collide, &other.condition)
            && self.columns.len() == other.columns.len()
            && self.includes(&other.columns, dialect)
    }

    /// Whether it has each of these columns, so that rows which differ in them cannot collide in
    /// it.
    pub fn includes(&self, columns: &[String], dialect: Dialect) -> bool {
        let plain =
            |text: &String| expression::as_name(text, dialect).unwrap_or_else(|| text.clone());
        columns
            .iter()
            .all(|column| self.columns.iter().any(|own| plain(own) == plain(column)))
    }

    /// `order_id`, or `(day, campaign)`.
    pub fn label(&self) -> String {
        bracketed(&self.columns)
    }
}

/// One item as it is, and several as `(a, b)`.
pub fn bracketed(items: &[String]) -> String {
    match items {
        [only] => only.clone(),
        _ => format!("({})", items.join(", ")),
    }
}

fn fails_on_one_row(test: &Node) -> bool {
    let squeezed = |name, default: &str| {
        test.config
            .text(name)
            .unwrap_or(default)
            .split_whitespace()
            .collect::<String>()
            .to_ascii_lowercase()
    };
    squeezed("severity", "error") == "error"
        && squeezed("fail_calc", "count(*)") == "count(*)"
        && ["!=0", "<>0", ">0", ">=1"].contains(&squeezed("error_if", "!=0").as_str())
        && test.config.get("limit").is_none_or(|limit| limit != 0)
}
