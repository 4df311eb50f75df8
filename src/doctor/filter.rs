//! Whether the filter lets every row in, and whole.

use super::{Facts, Fault, Level, fault};
use crate::incremental::Strategy;
use crate::incremental::filter::FilterKind;
use crate::incremental::filter::aggregate::Cut;
use crate::incremental::lateness::{is_load_time, window_for};
use crate::time::{exact_span, short_span};
use crate::warehouse::ValueKind;
use crate::words::count;

/// The window that is advised where no delays were measured.
const USUAL_WINDOW: i64 = 2 * 86_400;

pub fn in_future(facts: &Facts) -> Option<Fault> {
    let rows = Some(facts.measured.rows_ahead).filter(|rows| *rows > 0)?;
    let column = facts.name_of(&facts.filter.watermark)?;
    fault(
        facts.filter_place(),
        format!(
            "{column} is in the future in {}, so runs succeed and load nothing",
            count(rows, "row")
        ),
        format!("(select max({column}) from {{{{ this }}}} where {column} <= current_timestamp)"),
    )
}

pub fn cuts_aggregate(facts: &Facts) -> Option<Fault> {
    let replaces = facts.matches_by_key() || facts.settings.strategy == Strategy::InsertOverwrite;
    let column = facts
        .name_of(&facts.filter.input_column)
        .unwrap_or_else(|| "its input".into());
    let whole_groups = "filter on the groups that have new rows, and read all of their rows: where <group> in (select <group> from <input> where <filter>)";
    let (problem, fix) = match facts
        .shape
        .cut
        .filter(|cut| !facts.has_own_strategy && (replaces || *cut == Cut::Partition))
    {
        Some(Cut::Period(period)) => (
            format!(
                "the cutoff on {column} falls inside a {}, whose partial total then replaces the whole one",
                period.name()
            ),
            format!(
                "round the cutoff down: {column} >= date_trunc('{}', <cutoff>)",
                period.name()
            ),
        ),
        Some(Cut::Group) => (
            format!(
                "only a group's rows after the cutoff on {column} are totalled, and that replaces its whole total"
            ),
            whole_groups.into(),
        ),
        Some(Cut::Partition) => (
            format!(
                "a window function sees only the rows after the cutoff on {column}, so its totals start again each run"
            ),
            "compute the window over all rows in a CTE, and filter after it".into(),
        ),
        None if facts.measured.partial_totals > 0 => (
            "the filter cuts through its groups".into(),
            whole_groups.into(),
        ),
        None => return None,
    };
    let rows = Some(facts.measured.partial_totals).filter(|rows| *rows > 0);
    let proof = rows.map(|rows| {
        format!(
            "; the next run would write {} unlike the full select's",
            count(rows, "row")
        )
    });
    fault(
        facts.filter_place(),
        problem + &proof.unwrap_or_default(),
        fix,
    )
}

pub fn below_p99(facts: &Facts) -> Option<Fault> {
    let (p99, is_outage) = facts.measured.p99?;
    facts
        .filter
        .window
        .seconds
        .filter(|window| (1..p99).contains(window))?;
    let cause = if is_outage {
        ", because of one outage"
    } else {
        ""
    };
    fault(
        facts.filter_place(),
        format!(
            "the window is {}, and one row in a hundred arrives {} late or more{cause}",
            facts.filter.window.text,
            short_span(p99)
        ),
        format!("- interval '{}'", exact_span(window_for(p99))),
    )
}

pub fn on_event_time(facts: &Facts) -> Option<Fault> {
    // Whole periods can only be chosen by the time that they are periods of.
    let is_by_period = facts.shape.has_totals
        || matches!(
            facts.settings.strategy,
            Strategy::InsertOverwrite | Strategy::Microbatch
        );
    let load = facts
        .name_of(&facts.measured.unused_load_time)
        .filter(|_| !is_by_period)?;
    fault(
        facts.filter_place(),
        format!(
            "the filter is on {}, so a row that arrives late is never loaded; the input has {load}",
            facts.name_of(&facts.filter.input_column)?
        ),
        sound_filter(facts, &load, &load),
    )
}

pub fn no_lookback(facts: &Facts) -> Option<Fault> {
    let (filter, column) = watermarked(facts)?;
    // Taking the last period of loading again looks back as a window does.
    let is_by_load_period = filter
        .input_column
        .as_ref()
        .is_some_and(|input| is_load_time(input) && Some(input) != filter.watermark.as_ref());
    filter.window.seconds.filter(|window| {
        *window == 0 && !(filter.inclusive && facts.shape.has_totals && is_by_load_period)
    })?;
    let late = facts
        .measured
        .p99
        .filter(|(p99, _)| *p99 >= 60)
        .map(|(p99, _)| {
            format!(
                "; one in a hundred arrives {} late or more",
                short_span(p99)
            )
        });
    let fix = match is_number(facts) {
        true => format!("(select coalesce(max({column}), 0) - 1000 from {{{{ this }}}})"),
        false => sound_filter(
            facts,
            &facts
                .name_of(&filter.input_column)
                .unwrap_or(column.clone()),
            &column,
        ),
    };
    let key = if facts.appends() {
        ", with a unique_key to absorb the overlap"
    } else {
        ""
    };
    fault(
        facts.filter_place(),
        format!(
            "a row that shows up behind max({column}) is never loaded{}",
            late.unwrap_or_default()
        ),
        fix + key,
    )
}

pub fn empty_table_stalls(facts: &Facts) -> Option<Fault> {
    let (_, column) = watermarked(facts).filter(|(filter, _)| !filter.has_fallback)?;
    // Where Jinja fetches the watermark it may hold the fallback too, which only an empty table's batch shows.
    if facts.fetches_watermark && !facts.measured.is_stalled {
        return None;
    }
    let (state, level) = if facts.measured.is_stalled {
        ("the table is empty, so", Level::Error)
    } else {
        ("if the table is ever empty,", Level::Warning)
    };
    let found = fault(
        facts.filter_place(),
        format!("{state} max({column}) is NULL and no run loads a row"),
        format!(
            "coalesce(max({column}), {})",
            if is_number(facts) {
                "0"
            } else {
                "'1900-01-01'"
            }
        ),
    );
    found.map(|found| Fault {
        level: Some(level),
        ..found
    })
}

pub fn absent(facts: &Facts) -> Option<Fault> {
    if facts.filter.kind != FilterKind::None
        || facts.settings.strategy == Strategy::Microbatch
        || facts.has_filter_above
        || facts.shape.is_placeholder
    {
        return None;
    }
    fault(
        facts.file_place(),
        "both branches render the same, so every run reads all of its input",
        "{% if is_incremental() %} where <load time> >= (select coalesce(max(<load time>), '1900-01-01') - interval '2 days' from {{ this }}) {% endif %}",
    )
}

fn watermarked<'a>(facts: &'a Facts) -> Option<(&'a crate::incremental::filter::Filter, String)> {
    Some((
        &facts.filter,
        facts
            .name_of(&facts.filter.watermark)
            .filter(|_| facts.filter.kind == FilterKind::Watermark)?,
    ))
}

/// By its type, or offline by its name.
fn is_number(facts: &Facts) -> bool {
    let Some(name) = &facts.filter.watermark else {
        return false;
    };
    let last_word = name
        .rsplit('_')
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    let by_name =
        ["id", "number", "seq", "sequence", "version", "height"].contains(&last_word.as_str());
    let column = facts
        .measured
        .table
        .as_ref()
        .and_then(|table| table.column(name));
    column.map_or(by_name, |column| {
        matches!(column.kind, ValueKind::Integer | ValueKind::Decimal)
    })
}

fn sound_filter(facts: &Facts, input: &str, watermark: &str) -> String {
    let column = facts
        .measured
        .table
        .as_ref()
        .and_then(|table| table.column(&facts.dialect().stored_name(watermark)));
    // A cutoff within a day would cut a table of whole days.
    let least = if column.is_some_and(|column| column.kind == ValueKind::Date) {
        86_400
    } else {
        0
    };
    let window = exact_span(
        facts
            .measured
            .p99
            .map_or(USUAL_WINDOW, |(p99, _)| window_for(p99).max(least)),
    );
    format!(
        "where {input} >= (select coalesce(max({watermark}), '1900-01-01') - interval '{window}' from {{{{ this }}}})"
    )
}
