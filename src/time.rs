//! Instants, ranges and periods, in UTC.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan};
use serde::Serialize;
use strum::{EnumString, IntoStaticStr};

/// Reads an ISO time as warehouses print it. One with no zone is taken as UTC, and a date as its
/// midnight.
pub fn parse_instant(text: &str) -> Option<Timestamp> {
    let text = text.trim();
    text.parse().ok().or_else(|| {
        TimeZone::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    })
}

/// Reads a time as people type it: also `2026/3/1`, `20260301`, `2026-03`, `2026-03-01 9:30 UTC`
/// and `1 March 2026`. `01/02/2026` could be either of two days, and is not taken.
pub fn parse_typed_instant(text: &str) -> Option<Timestamp> {
    const DATES: [&str; 6] = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%d %B %Y",
        "%d %b %Y",
        "%B %d, %Y",
    ];
    let text = text.trim();
    let text = text
        .strip_suffix("UTC")
        .or(text.strip_suffix("utc"))
        .unwrap_or(text)
        .trim_end();
    let formats = DATES
        .iter()
        .flat_map(|date| ["", " %H:%M", " %H:%M:%S"].map(|time| format!("{date}{time}")));
    let spelled = formats
        .filter_map(|format| DateTime::strptime(format, text).ok())
        .find(|civil| civil.year() >= 1000);
    let instant = spelled.and_then(|civil| TimeZone::UTC.to_timestamp(civil).ok());
    parse_instant(text)
        .or(instant)
        .or_else(|| parse_instant(&format!("{text}-01")))
}

/// `2026-03-09 03:12`, or the date alone at midnight.
pub fn short_instant(instant: Timestamp) -> String {
    let is_midnight = instant.as_second() % 86_400 == 0;
    instant
        .strftime(if is_midnight {
            "%Y-%m-%d"
        } else {
            "%Y-%m-%d %H:%M"
        })
        .to_string()
}

/// A span in its largest sensible unit, rounded down: `45s`, `30h`, `3d`.
pub fn short_span(seconds: i64) -> String {
    match seconds.abs() {
        0..120 => format!("{seconds}s"),
        120..7_200 => format!("{}m", seconds / 60),
        7_200..172_800 => format!("{}h", seconds / 3_600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// The seconds of a span such as `90m`, `2h` or `3 days`.
pub fn parse_span(text: &str) -> Option<i64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let seconds = match unit.trim() {
        "s" | "second" | "seconds" => 1,
        "m" | "min" | "minute" | "minutes" => 60,
        "h" | "hour" | "hours" => 3_600,
        "d" | "day" | "days" => 86_400,
        "w" | "week" | "weeks" => 7 * 86_400,
        _ => return None,
    };
    number.parse::<i64>().ok()?.checked_mul(seconds)
}

/// A span in the largest unit that divides it: `2 days`, `36 hours`.
pub fn exact_span(seconds: i64) -> String {
    let units = [(86_400, "day"), (3_600, "hour"), (60, "minute")];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| seconds % size == 0)
        .unwrap_or((1, "second"));
    let count = seconds / size;
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

/// From `start` up to, and not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct TimeRange {
    pub start: Timestamp,
    pub end: Timestamp,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Period {
    Hour,
    Day,
    /// Starts on Monday.
    Week,
    Month,
    Year,
}

impl Period {
    pub const ALL: [Self; 5] = [Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];

    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    /// Also its name in `date_trunc`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The start of the period that holds `instant`.
    pub fn floor(self, instant: Timestamp) -> Timestamp {
        let civil = TimeZone::UTC.to_datetime(instant);
        let midnight = |date: Date| date.at(0, 0, 0, 0);
        let start = match self {
            Self::Hour => civil.date().at(civil.hour(), 0, 0, 0),
            Self::Day => midnight(civil.date()),
            Self::Week => midnight(
                civil
                    .date()
                    .saturating_sub(civil.weekday().to_monday_zero_offset().days()),
            ),
            Self::Month => midnight(civil.date().first_of_month()),
            Self::Year => midnight(civil.date().first_of_year()),
        };
        TimeZone::UTC.to_timestamp(start).unwrap_or(Timestamp::MIN)
    }

    /// `instant` moved by `count` periods, stopping at the ends of the calendar.
    pub fn add(self, instant: Timestamp, count: i64) -> Timestamp {
        let span = match self {
            Self::Hour => Span::new().try_hours(count),
            Self::Day => Span::new().try_days(count),
            Self::Week => Span::new().try_weeks(count),
            Self::Month => Span::new().try_months(count),
            Self::Year => Span::new().try_years(count),
        };
        let moved = span.and_then(|span| TimeZone::UTC.to_datetime(instant).checked_add(span));
        let end = if count < 0 {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        };
        moved
            .and_then(|civil| TimeZone::UTC.to_timestamp(civil))
            .unwrap_or(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        parse_instant(text).unwrap()
    }

    #[test]
    fn times_without_a_zone_are_utc() {
        assert_eq!(at("2026-03-10").to_string(), "2026-03-10T00:00:00Z");
        assert_eq!(
            at("2026-03-10 09:30:00.25").to_string(),
            "2026-03-10T09:30:00.25Z"
        );
        assert_eq!(
            at("2026-03-10 03:30:00+05:30").to_string(),
            "2026-03-09T22:00:00Z"
        );
        assert_eq!(
            at("2026-03-10 03:30:00+01").to_string(),
            "2026-03-10T02:30:00Z"
        );
        assert_eq!(parse_instant("infinity"), None);
    }

    #[test]
    fn typed_dates_are_read_unless_they_are_ambiguous() {
        for text in [
            "2026-03-01",
            "2026/3/1",
            "20260301",
            "2026-03",
            " 1 March 2026",
            "1 Mar 2026",
            "2026-3-1 0:00 UTC",
        ] {
            assert_eq!(parse_typed_instant(text), Some(at("2026-03-01")), "{text}");
        }
        assert_eq!(
            ["01/02/2026", "01/02/26", "2026-02-30"].map(parse_typed_instant),
            [None; 3]
        );
    }

    #[test]
    fn periods_follow_the_calendar() {
        assert_eq!(Period::Week.floor(at("2026-03-15 23:00")), at("2026-03-09"));
        assert_eq!(
            Period::Month.add(Period::Month.floor(at("2026-01-31")), 1),
            at("2026-02-01")
        );
        assert_eq!(Period::Year.add(at("2026-01-01"), i64::MAX), Timestamp::MAX);
    }

    #[test]
    fn spans_use_the_unit_that_reads_best() {
        assert_eq!(
            [86_400, 129_600, 5_400].map(exact_span),
            ["1 day", "36 hours", "90 minutes"]
        );
        assert_eq!(
            [45, 400, 108_000, 300_000].map(short_span),
            ["45s", "6m", "30h", "3d"]
        );
    }
}
