//! The type that PyYAML gives an unquoted scalar.

use jiff::civil::{Date, Time};

use super::Data;

pub(super) fn resolve(text: String) -> Data {
    match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" => Data::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Data::Bool(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
            Data::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" => Data::Float(f64::NAN),
        other if other.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            number(other)
                .or_else(|| timestamp(other).map(Data::Timestamp))
                .unwrap_or(Data::Text(text))
        }
        _ => Data::Text(text),
    }
}

fn is_digits(text: &str, radix: u32) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_digit(radix))
}

fn number(text: &str) -> Option<Data> {
    let sign: i8 = if text.starts_with('-') { -1 } else { 1 };
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if matches!(unsigned, ".inf" | ".Inf" | ".INF") {
        return Some(Data::Float(f64::from(sign) * f64::INFINITY));
    }
    if unsigned.starts_with('_') {
        return None;
    }
    let digits = unsigned.replace('_', "");
    let Some((whole, rest)) = digits.split_once('.') else {
        return integer(&digits).map(|value| Data::Int(i64::from(sign) * value));
    };
    // A float needs its dot, and its exponent needs a sign: `1e3` and `1.0e3` are text.
    let (fraction, exponent) = rest.split_once(['e', 'E']).unwrap_or((rest, "+0"));
    let is_float = (is_digits(whole, 10) || whole.is_empty() && unsigned == text)
        && (is_digits(fraction, 10) || fraction.is_empty())
        && exponent.starts_with(['+', '-']);
    if !is_float {
        return None;
    }
    Some(Data::Float(f64::from(sign) * digits.parse::<f64>().ok()?))
}

fn integer(digits: &str) -> Option<i64> {
    let in_radix = |digits: &str, radix| {
        if !is_digits(digits, radix) {
            return None;
        }
        i64::from_str_radix(digits, radix).ok()
    };
    if let Some(rest) = digits.strip_prefix("0x") {
        in_radix(rest, 16)
    } else if let Some(rest) = digits.strip_prefix("0b") {
        in_radix(rest, 2)
    } else if digits.starts_with('0') {
        in_radix(digits, 8)
    } else {
        // YAML 1.1 has base-60 integers: `1:30` is 90.
        let mut parts = digits.split(':');
        let first = in_radix(parts.next()?, 10)?;
        parts.try_fold(first, |total, part| {
            total.checked_mul(60)?.checked_add(
                in_radix(part, 10).filter(|&sixtieths| sixtieths < 60 && part.len() <= 2)?,
            )
        })
    }
}

fn timestamp(text: &str) -> Option<String> {
    let (day, clock) = text
        .split_at_checked(10)
        .filter(|(day, _)| day.matches('-').count() == 2)?;
    let date: Date = day.parse().ok()?;
    if clock.is_empty() {
        return Some(date.to_string());
    }
    let clock = clock.strip_prefix(['T', 't', ' '])?.trim_start();
    let (time, zone) = clock.split_at(clock.find([' ', 'Z', '+', '-']).unwrap_or(clock.len()));
    let padding = if time.find(':') == Some(1) { "0" } else { "" };
    if time.matches(':').count() != 2 {
        return None;
    }
    let time: Time = format!("{padding}{time}").parse().ok()?;
    let zone = match zone.trim_start() {
        "" => String::new(),
        "Z" => "+00:00".into(),
        offset => {
            let (sign, offset) = offset
                .split_at_checked(1)
                .filter(|(sign, _)| matches!(*sign, "+" | "-"))?;
            let (hours, minutes) = offset.split_once(':').unwrap_or((offset, "00"));
            format!(
                "{sign}{:02}:{:02}",
                hours.parse::<u8>().ok()?,
                minutes.parse::<u8>().ok()?
            )
        }
    };
    Some(if time.subsec_nanosecond() == 0 {
        format!("{date}T{time}{zone}")
    } else {
        format!("{date}T{time:.6}{zone}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_get_pythons_types() {
        let stamp = |text: &str| Data::Timestamp(text.into());
        for (text, expected) in [
            ("off", Data::Bool(false)),
            ("-1_000", Data::Int(-1000)),
            ("010", Data::Int(8)),
            ("0x1F", Data::Int(31)),
            ("1:30", Data::Int(90)),
            ("1.", Data::Float(1.0)),
            (".5", Data::Float(0.5)),
            ("1.5e+3", Data::Float(1500.0)),
            ("2026-03-01", stamp("2026-03-01")),
            (
                "2026-03-01 4:05:06.5 -5",
                stamp("2026-03-01T04:05:06.500000-05:00"),
            ),
            ("2026-03-01T04:05:06Z", stamp("2026-03-01T04:05:06+00:00")),
        ] {
            assert_eq!(resolve(text.into()), expected, "{text}");
        }
        for text in [
            "y",
            "089",
            "1e3",
            "1.0e3",
            "1.2.3",
            "0o7",
            ".",
            "-",
            "1:75",
            "2026-3-1",
            "2026-03-01 04:05",
        ] {
            assert_eq!(resolve(text.into()), Data::Text(text.into()));
        }
    }
}
