//! Everything that is specific to Snowflake.

mod client;

pub use client::Client;
