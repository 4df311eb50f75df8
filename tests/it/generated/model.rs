//! A random model over a source of its own, and the edits that it gets between commands.

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Append,
    Merge,
    DeleteInsert,
    Table,
    View,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Id,
    /// NULL in `shop` is a value.
    IdAndShop,
    /// NULL in `ticket` means "unknown", so different rows share it.
    DayAndTicket,
    /// Names a group of rows.
    Day,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    None,
    Newer,
    LookBack,
    WholeDays,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    None,
    Commits,
    /// Lets other roles see only the rows whose id has this remainder, of two.
    Policy(u8),
}

#[derive(Clone, Debug)]
pub struct Model {
    pub name: String,
    pub kind: Kind,
    pub key: Key,
    pub filter: Filter,
    pub hook: Hook,
    /// Whether the `grants` config names the reader. `None` without that config.
    pub grants_reader: Option<bool>,
    pub has_outside_view: bool,
    has_extra_column: bool,
}

fn pick<T: Copy>(dice: &mut TestRng, choices: &[T]) -> T {
    choices[dice.random_range(0..choices.len())]
}

impl Model {
    pub fn random(name: String, dice: &mut TestRng) -> Self {
        use Kind::{Append, DeleteInsert, Merge, Table, View};
        let kind = pick(
            dice,
            &[
                Append,
                Merge,
                Merge,
                DeleteInsert,
                DeleteInsert,
                DeleteInsert,
                Table,
                View,
            ],
        );
        let keys = [
            Key::Id,
            Key::IdAndShop,
            Key::DayAndTicket,
            Key::Day,
            Key::Day,
        ];
        let filters = [
            Filter::Newer,
            Filter::LookBack,
            Filter::WholeDays,
            Filter::None,
        ];
        Self {
            name,
            kind,
            key: pick(
                dice,
                if kind == DeleteInsert {
                    &keys
                } else {
                    &keys[..3]
                },
            ),
            filter: pick(
                dice,
                if kind == Append {
                    &filters[..1]
                } else {
                    &filters
                },
            ),
            hook: pick(
                dice,
                &[Hook::None, Hook::None, Hook::Commits, Hook::Policy(0)],
            ),
            grants_reader: pick(dice, &[None, Some(true), Some(true)]),
            has_outside_view: dice.random_range(0..4) == 0,
            has_extra_column: false,
        }
    }

    pub fn is_incremental(&self) -> bool {
        !matches!(self.kind, Kind::Table | Kind::View)
    }

    /// Whether its runs can never take the place of a different row.
    pub fn is_healthy(&self) -> bool {
        let takes_whole_days = matches!(self.filter, Filter::None | Filter::WholeDays);
        match (self.kind, self.key) {
            (Kind::Merge | Kind::DeleteInsert, Key::DayAndTicket) => self.filter == Filter::Newer,
            (Kind::DeleteInsert, Key::Day) => takes_whole_days,
            _ => true,
        }
    }

    /// The remainder that its policy lets through. A view has none.
    pub fn policy(&self) -> Option<u8> {
        match self.hook {
            Hook::Policy(remainder) if self.kind != Kind::View => Some(remainder),
            _ => None,
        }
    }

    pub fn edit(&mut self, dice: &mut TestRng) {
        match (dice.random_range(0..8), self.kind, self.hook) {
            (0, ..) => self.grants_reader = pick(dice, &[None, Some(true), Some(false)]),
            (1, _, Hook::Policy(remainder)) => self.hook = Hook::Policy(1 - remainder),
            (2, ..) => self.has_extra_column = true,
            (3, Kind::Table, _) => self.kind = Kind::View,
            (3, Kind::View, _) => self.kind = Kind::Table,
            (4, Kind::Table, _) => self.hook = Hook::None,
            _ => {}
        }
    }

    pub fn full_select(&self) -> String {
        format!(
            "select id, shop, ticket, day, loaded, amount from raw.{}",
            self.name
        )
    }

    pub fn sql(&self, reader: &str) -> String {
        let key = match self.key {
            Key::Id => "'id'",
            Key::IdAndShop => "['id', 'shop']",
            Key::DayAndTicket => "['day', 'ticket']",
            Key::Day => "'day'",
        };
        let incremental = "materialized='incremental', on_schema_change='append_new_columns'";
        let mut config = match self.kind {
            Kind::Append => incremental.to_owned(),
            Kind::Merge => format!("{incremental}, incremental_strategy='merge', unique_key={key}"),
            Kind::DeleteInsert => format!("{incremental}, unique_key={key}"),
            Kind::Table => "materialized='table'".into(),
            Kind::View => "materialized='view'".into(),
        };
        if let Some(is_granted) = self.grants_reader {
            let roles: &[&str] = if is_granted { &[reader] } else { &[] };
            config += &format!(", grants={{'select': {roles:?}}}");
        }
        if let Some(remainder) = self.policy() {
            // The name changes with the rule, so that an old policy is not simply replaced.
            config += &format!(
                ", post_hook='alter table {{{{ this }}}} enable row level security; drop policy if exists p{remainder} on {{{{ this }}}};
                 create policy p{remainder} on {{{{ this }}}} using (id % 2 = {remainder})'"
            );
        } else if self.hook == Hook::Commits {
            config += ", post_hook='select 1; commit'";
        }
        let filter = match self.filter {
            Filter::None => "true",
            Filter::Newer => "loaded > (select max(loaded) from {{ this }})",
            Filter::LookBack => "loaded >= (select max(loaded) - 1 from {{ this }})",
            Filter::WholeDays => "day >= (select max(day) - 1 from {{ this }})",
        };
        let extra = if self.has_extra_column {
            ", 'x'::text as extra from"
        } else {
            " from"
        };
        let select = self.full_select().replace(" from", extra);
        format!(
            "{{{{ config({config}) }}}}\n{select}\n{{% if is_incremental() %}} where {filter} {{% endif %}}"
        )
    }

    /// Adds rows to the source at the time `now`, some of them late, restates one and removes one.
    pub fn change_source(&self, dice: &mut TestRng, now: u32) -> String {
        let table = format!("raw.{}", self.name);
        let mut sql = format!(
            "create table if not exists {table} (id int, shop text, ticket int, day date, loaded int, amount int);"
        );
        let rows = if now == 1 { 30 } else { 5 };
        for id in now * 100..now * 100 + rows {
            let shop = pick(dice, &["'a'", "'b'", "null"]);
            let ticket = if dice.random_range(0..3) == 0 {
                "null".into()
            } else {
                id.to_string()
            };
            let day = now + 3 - pick(dice, &[0, 0, 1, 3]);
            sql += &format!(
                "insert into {table} values ({id}, {shop}, {ticket}, date '2026-03-01' + {day}, {now}, {id});"
            );
        }
        let [restated, removed] = [(); 2].map(|()| dice.random_range(100..140));
        if self.kind != Kind::Append {
            sql += &format!(
                "update {table} set amount = -amount, loaded = {now} where id = {restated};"
            );
        }
        sql + &format!("delete from {table} where id = {removed};")
    }
}
