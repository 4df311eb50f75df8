//! The macros that come with dbt and that projects call, under dbt's names and with its results.
//!
//! Each `default__name` also gets a `name` that dispatches, so that a project or a warehouse can override it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use crate::jinja::{self, Block, Macro, Value};
use crate::sql::{Dialect, script};

const COMMON: [&str; 5] = [
    include_str!("cross_database.sql"),
    include_str!("data_tests.sql"),
    include_str!("project.sql"),
    include_str!("relations.sql"),
    include_str!("strategies.sql"),
];

pub fn lookup(name: &str, dialect: Dialect) -> Option<Value> {
    macros(dialect).get(name).map(Macro::value)
}

fn macros(dialect: Dialect) -> &'static HashMap<String, Macro> {
    static POSTGRES: LazyLock<HashMap<String, Macro>> =
        LazyLock::new(|| load(include_str!("../../adapter/postgres/macros.sql")));
    static SNOWFLAKE: LazyLock<HashMap<String, Macro>> =
        LazyLock::new(|| load(include_str!("../../adapter/snowflake/macros.sql")));
    match dialect {
        Dialect::Postgres => &POSTGRES,
        Dialect::Snowflake => &SNOWFLAKE,
    }
}

fn load(warehouse_file: &'static str) -> HashMap<String, Macro> {
    let blocks_of = |text| {
        jinja::blocks(text, &Arc::from("built-in")).expect("the built-in macros are well formed")
    };
    let written: Vec<Block> = COMMON
        .into_iter()
        .chain([warehouse_file])
        .flat_map(blocks_of)
        .collect();
    let dispatchers: String = written.iter().filter_map(dispatcher).collect();
    let all = blocks_of(&dispatchers)
        .into_iter()
        .chain(written)
        .map(|block| Macro::built_in(&block));
    all.map(|built_in| (built_in.name().to_owned(), built_in))
        .collect()
}

fn dispatcher(default: &Block) -> Option<String> {
    let (name, header) = (default.name.strip_prefix("default__")?, default.header);
    let parameters = script::list_items(
        header.strip_prefix('(')?.strip_suffix(')')?,
        Dialect::Postgres,
    );
    let passed = parameters
        .iter()
        .filter_map(|parameter| parameter.split('=').next())
        .collect::<Vec<_>>()
        .join(", ");
    let body = format!("{{{{ return(adapter.dispatch('{name}', 'dbt')({passed})) }}}}");
    Some(format!(
        "{{% macro {name}{header} %}}{body}{{% endmacro %}}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::Place;
    use crate::jinja::Template;

    #[test]
    fn every_macro_parses() {
        for built_in in [Dialect::Postgres, Dialect::Snowflake]
            .into_iter()
            .flat_map(|dialect| macros(dialect).values())
        {
            assert_eq!(
                Template::compile(built_in.source(), &Place::file(built_in.name())).err(),
                None
            );
        }
    }
}
