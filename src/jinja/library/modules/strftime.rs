//! `strftime` and `strptime`: jiff's, but for the few fields that Python treats otherwise.

use jiff::civil;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};

use super::zone::{Zone, offset_text};
use super::{DateTime, in_calendar};
use crate::diagnostic::{Diagnostic, Result};
use crate::jinja::limits;

/// The format with each field for which `replacement` has a text replaced by it.
fn respelled(format: &str, replacement: impl Fn(char) -> Option<String>) -> String {
    let mut out = String::new();
    let mut chars = format.chars();
    while let Some(c) = chars.next() {
        if c == '%'
            && let Some(field) = chars.next()
        {
            out.push_str(&replacement(field).unwrap_or_else(|| format!("%{field}")));
        } else {
            out.push(c);
        }
    }
    out
}

pub fn format(time: &DateTime, format: &str) -> Result<String> {
    let format = respelled(format, |field| match field {
        'f' => Some(format!("{:06}", time.wall.subsec_nanosecond() / 1000)),
        'z' => Some(
            time.zone
                .as_ref()
                .map(|zone| offset_text(zone.offset(), ""))
                .unwrap_or_default(),
        ),
        'Z' => Some(
            time.zone
                .as_ref()
                .map(Zone::abbreviation)
                .unwrap_or_default(),
        ),
        's' => time
            .instant()
            .ok()
            .map(|instant| instant.as_second().to_string()),
        _ => None,
    });
    limits::spend_text(format.len().saturating_mul(8))?;
    let config = Config::new().custom(PosixCustom::new()).lenient(true);
    in_calendar(BrokenDownTime::from(time.wall).to_string_with_config(&config, format))
}

pub fn parse(text: &str, format: &str) -> Result<DateTime> {
    // Python's `%z` also takes `Z` and an offset with a colon.
    let in_utc = match text.strip_suffix('Z') {
        Some(wall) if format.ends_with("%z") => Some(format!("{wall}+0000")),
        _ => None,
    };
    let attempt = |offset: &str| {
        let format = respelled(format, |field| (field == 'z').then(|| offset.to_owned()));
        BrokenDownTime::parse(
            format.replace("%Z", "UTC"),
            in_utc.as_deref().unwrap_or(text),
        )
    };
    let parsed = attempt("%z").or_else(|_| attempt("%:z"));
    let parsed = parsed.map_err(|_| {
        Diagnostic::project(format!("`{text}` does not match the format `{format}`"))
    })?;
    let year = parsed.year().unwrap_or(1900);
    let month = parsed.month().unwrap_or(1);
    let day = parsed.day().unwrap_or(1);
    let date = in_calendar(
        parsed
            .to_date()
            .or_else(|_| civil::Date::new(year, month, day)),
    )?;
    let zone = parsed
        .offset()
        .map(|offset| Zone::fixed(offset.seconds().into()))
        .transpose()?;
    Ok(DateTime {
        wall: date.to_datetime(in_calendar(parsed.to_time())?),
        zone,
    })
}
