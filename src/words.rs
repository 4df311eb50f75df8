//! Formats numbers for people, and makes untrusted text safe to print.

use std::borrow::Cow;

use itertools::Itertools;

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .join(",")
}

/// `1 row`, `1,200 rows`.
pub fn count(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(number),
        if number == 1 { "" } else { "s" }
    )
}

/// `950`, `4.9k`, `118k`, `1.2M`.
pub fn compact(number: u64) -> String {
    scaled(number, ["", "k", "M", "B", "T"])
}

/// `12 kB`, `1.2 GB`.
pub fn bytes(number: u64) -> String {
    scaled(number, [" B", " kB", " MB", " GB", " TB"])
}

fn scaled(number: u64, units: [&str; 5]) -> String {
    let step = (number.max(1).ilog10() / 3).min(4);
    let tenths = u128::from(number) * 10 / 1000_u128.pow(step);
    let unit = units[step as usize];
    if step > 0 && tenths < 100 {
        format!("{}.{}{unit}", tenths / 10, tenths % 10)
    } else {
        format!("{}{unit}", tenths / 10)
    }
}

/// How long something took: `40ms`, `2.4s`, `4m 10s`, `1h 05m`.
pub fn elapsed(seconds: f64) -> String {
    let whole = seconds as u64;
    match whole {
        0 => format!("{:.0}ms", seconds * 1000.0),
        1..60 => format!("{seconds:.1}s"),
        60..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        _ => format!("{}h {:02}m", whole / 3600, whole % 3600 / 60),
    }
}

/// Replaces control characters (except line feed and tab) and bidirectional overrides with `�`, so
/// that the text cannot inject terminal escape sequences. CRLF becomes a line feed.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if text.contains(is_unsafe) {
        text.replace("\r\n", "\n")
            .replace(is_unsafe, "\u{fffd}")
            .into()
    } else {
        text.into()
    }
}

/// One argument of a shell command, in quotes if it needs them.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    let is_plain = !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || "_-+.,:/@=".contains(c));
    if is_plain {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''")).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_scaled() {
        assert_eq!(
            [0, 999, 1_000, 1_234_567].map(grouped),
            ["0", "999", "1,000", "1,234,567"]
        );
        assert_eq!(
            [0, 950, 4_949, 118_400, 1_200_000].map(compact),
            ["0", "950", "4.9k", "118k", "1.2M"]
        );
        assert_eq!([0.04, 2.44, 250.0].map(elapsed), ["40ms", "2.4s", "4m 10s"]);
    }

    #[test]
    fn foreign_text_stays_text() {
        assert_eq!(
            printable("a\x1b[2J\r\n\u{9b}b\t"),
            "a\u{fffd}[2J\n\u{fffd}b\t"
        );
        assert_eq!(shell_word("it's; rm"), r"'it'\''s; rm'");
    }
}
