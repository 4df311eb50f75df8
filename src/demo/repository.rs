//! The shop's files, and the commits that brought them to where they are.

use std::process::{Command, Stdio};

use jiff::{SignedDuration, Timestamp};

use super::Scratch;
use crate::diagnostic::Result;

pub const FOLDER: &str = "shop";

macro_rules! shop_files {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("shop/", $path)))),*] };
}

const FILES: &[(&str, &str)] = shop_files![
    "dbt_project.yml",
    "macros/loaded_since_last_run.sql",
    "models/marts/agg_daily_traffic.sql",
    "models/marts/agg_monthly_revenue.sql",
    "models/marts/agg_store_sales.sql",
    "models/marts/fct_events.sql",
    "models/marts/fct_invoices.sql",
    "models/marts/fct_orders.sql",
    "models/marts/fct_payments.sql",
    "models/marts/fct_pickups.sql",
    "models/marts/fct_refunds.sql",
    "models/marts/fct_shipments.sql",
    "models/marts/fct_stock_levels.sql",
    "models/marts/fct_till_sales.sql",
    "models/marts/marts.yml",
    "models/staging/sources.yml",
    "models/staging/stg_invoices.sql",
    "models/staging/stg_orders.sql",
];

pub struct Commit {
    subject: &'static str,
    hours_ago: i64,
    /// The text that the commit introduced, and the text that it replaced.
    change: Option<(&'static str, &'static str)>,
}

pub const FIRST: Commit = Commit {
    subject: "Add the shop's models",
    hours_ago: 61 * 24,
    change: None,
};

pub const REORDERED_KEY: Commit = Commit {
    subject: "Put the store first in the order key",
    hours_ago: 4 * 24,
    change: Some((
        "store_id || '-' || order_number",
        "order_number || '-' || store_id",
    )),
};

pub const NET_REVENUE: Commit = Commit {
    subject: "Count revenue net of VAT",
    hours_ago: 1,
    change: Some(("(gross_cents - vat_cents)", "gross_cents")),
};

impl Commit {
    /// Writes the files as of this commit, and commits them if git is installed.
    pub fn make(&self, scratch: &Scratch) -> Result<()> {
        let later_changes = [REORDERED_KEY, NET_REVENUE]
            .iter()
            .filter(|commit| commit.hours_ago < self.hours_ago)
            .filter_map(|commit| commit.change);
        for (path, text) in FILES {
            let text = later_changes
                .clone()
                .fold(text.to_string(), |text, (after, before)| {
                    text.replace(after, before)
                });
            scratch.write(&format!("{FOLDER}/{path}"), &text)?;
        }
        let date = format!(
            "@{} +0000",
            Timestamp::now().as_second() - SignedDuration::from_hours(self.hours_ago).as_secs()
        );
        let identity = [
            "-c",
            "user.name=Data team",
            "-c",
            "user.email=data@shop.example",
        ];
        for arguments in [
            &["init", "--initial-branch=main"][..],
            &["add", "."],
            &["commit", "--message", self.subject],
        ] {
            // The user's own git settings could sign the commit, run hooks or name another
            // repository.
            let mut git = Command::new("git");
            git.env_clear()
                .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
                .env("GIT_CONFIG_NOSYSTEM", "1");
            git.env("GIT_AUTHOR_DATE", &date)
                .env("GIT_COMMITTER_DATE", &date)
                .args(identity)
                .args(arguments);
            git.current_dir(scratch.path().join(FOLDER))
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            if !git.status().is_ok_and(|status| status.success()) {
                break;
            }
        }
        Ok(())
    }
}
