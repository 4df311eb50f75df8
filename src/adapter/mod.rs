//! One folder for each warehouse, and the only place that chooses between them.
//!
//! Lower layers declare what they need to know of a warehouse, as `Capabilities` or as a trait,
//! and reach it through the methods below. A new `Dialect` does not compile until it has them all.

mod postgres;
mod snowflake;

use std::sync::Arc;

use crate::diagnostic::Result;
use crate::profile::Credentials;
use crate::sql::Dialect;
use crate::warehouse::Log;
use crate::warehouse::driver::Connector;

impl Dialect {
    /// The client that opens connections to this warehouse.
    pub(crate) fn connector(
        self,
        credentials: &Credentials,
        log: Log,
    ) -> Result<Arc<dyn Connector>> {
        Ok(match self {
            Self::Postgres => Arc::new(postgres::Client::new(credentials, log)?),
            Self::Snowflake => Arc::new(snowflake::Client::new(credentials, log)?),
        })
    }
}
