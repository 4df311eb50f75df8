//! Snowflake's spelling of SQL fragments.

use sqlparser::dialect::SnowflakeDialect;

use super::Snowflake;
use crate::sql::SqlDialect;

impl SqlDialect for Snowflake {
    fn parser_dialect(&self) -> &'static dyn sqlparser::dialect::Dialect {
        &SnowflakeDialect {}
    }

    fn list_schemas(&self, database: &str) -> String {
        format!("select schema_name from {database}.information_schema.schemata")
    }

    fn schema_on_search_path(&self, _name: &str) -> Option<String> {
        None
    }
}
