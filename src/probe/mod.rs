//! The queries that are asked before a write, or in place of one, and the reading of their replies.
//! No I/O.

pub mod census;
pub mod displaced;
pub mod extent;
pub mod forecast;
pub mod health;
pub mod rekey;
pub mod timeline;
