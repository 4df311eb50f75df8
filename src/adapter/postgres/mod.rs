//! Everything that is specific to Postgres.

mod client;

pub use client::Client;
