//! `modules.pytz`, and time zones as it has them.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::{DateTime, in_calendar};
use crate::diagnostic::Result;
use crate::jinja::{Args, Object, Value, fail};

pub fn module() -> Value {
    let named = |args: &Args| match args.text(0, "zone")? {
        name if name.eq_ignore_ascii_case("utc") => Ok(Value::object(Zone::utc())),
        name => match TimeZone::get(name) {
            Ok(rules) => Ok(Value::object(Zone {
                rules,
                when: Timestamp::MIN,
            })),
            Err(_) => fail(format!("there is no time zone named `{name}`")),
        },
    };
    let fixed =
        |args: &Args| Zone::fixed(i128::from(args.int(0, "offset")?) * 60).map(Value::object);
    Value::dict([
        ("utc", Value::object(Zone::utc())),
        ("UTC", Value::object(Zone::utc())),
        ("timezone", Value::function(named)),
        ("FixedOffset", Value::function(fixed)),
    ])
}

/// As in pytz, a zone keeps the offset of the instant that it was last fitted to, whatever is added
/// afterwards. Until then it has its earliest offset, the local mean time.
#[derive(Clone)]
pub struct Zone {
    rules: TimeZone,
    when: Timestamp,
}

impl Zone {
    pub fn utc() -> Self {
        Self {
            rules: TimeZone::UTC,
            when: Timestamp::MIN,
        }
    }

    pub fn local() -> Self {
        Self {
            rules: TimeZone::system(),
            when: Timestamp::MIN,
        }
    }

    pub fn fixed(seconds: i128) -> Result<Self> {
        let offset = in_calendar(Offset::from_seconds(seconds.try_into().unwrap_or(i32::MAX)))?;
        Ok(Self {
            rules: TimeZone::fixed(offset),
            when: Timestamp::MIN,
        })
    }

    pub fn given(value: Option<&Value>) -> Result<Option<Self>> {
        let zone = |value: &Value| {
            value
                .downcast()
                .cloned()
                .map_or_else(|| fail("this needs a time zone"), Ok)
        };
        value.map(zone).transpose()
    }

    pub fn at(self, when: Timestamp) -> Self {
        Self { when, ..self }
    }

    pub fn offset(&self) -> Offset {
        let exact = self.rules.to_offset(self.when);
        // pytz rounds the offsets of named zones to whole minutes.
        if self.rules.iana_name().is_some() {
            exact.round(jiff::Unit::Minute).unwrap_or(exact)
        } else {
            exact
        }
    }

    pub fn abbreviation(&self) -> String {
        match self.rules.iana_name() {
            Some(_) => self
                .rules
                .to_offset_info(self.when)
                .abbreviation()
                .to_owned(),
            None => self.text(),
        }
    }
}

pub fn offset_text(offset: Offset, separator: &str) -> String {
    let sign = if offset.is_negative() { '-' } else { '+' };
    let seconds = offset.seconds().abs();
    let rest = if seconds % 60 == 0 {
        String::new()
    } else {
        format!("{separator}{:02}", seconds % 60)
    };
    format!(
        "{sign}{:02}{separator}{:02}{rest}",
        seconds / 3600,
        seconds / 60 % 60
    )
}

impl Object for Zone {
    fn type_name(&self) -> &'static str {
        "tzinfo"
    }

    fn attribute(&self, name: &str) -> Option<Value> {
        (name == "zone").then(|| self.text().into())
    }

    fn method(&self, name: &str, args: &Args) -> Result<Option<Value>> {
        let Some(time) = args.get(0, "dt").and_then(Value::downcast::<DateTime>) else {
            return Ok(None);
        };
        Ok(Some(Value::object(match (name, &time.zone) {
            ("normalize", Some(_)) => DateTime::at(time.instant()?, Some(self.clone())),
            ("localize", None) => {
                // Where the clocks change, the choice is between summer time and standard time.
                let choices = self.rules.to_ambiguous_timestamp(time.wall);
                let early = in_calendar(choices.earlier())?;
                let late = in_calendar(choices.later())?;
                let fits = self.rules.to_offset_info(early).dst().is_dst()
                    == args.flag(1, "is_dst", false);
                DateTime {
                    wall: time.wall,
                    zone: Some(self.clone().at(if fits { early } else { late })),
                }
            }
            ("localize", Some(_)) => return fail("`localize` takes a time that has no zone yet"),
            _ => return Ok(None),
        })))
    }

    fn text(&self) -> String {
        self.rules.iana_name().map_or_else(
            || format!("UTC{}", offset_text(self.offset(), ":")),
            str::to_owned,
        )
    }

    fn repr(&self) -> String {
        format!("<{}>", self.text())
    }

    fn equals(&self, other: &Value) -> bool {
        other
            .downcast::<Self>()
            .is_some_and(|other| self.rules == other.rules && self.offset() == other.offset())
    }
}
