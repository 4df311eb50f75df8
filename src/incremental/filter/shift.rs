//! Distances that SQL adds to a time or a number: intervals, and constant arithmetic on them.

use sqlparser::ast::{BinaryOperator, DataType, Expr, UnaryOperator, Value};

use super::Window;
use crate::time::exact_span;

const DAY: f64 = 86_400.0;
/// As Postgres counts a month when it must.
const MONTH: f64 = 30.0 * DAY;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shift {
    seconds: f64,
    months: f64,
    /// A bare number: ids, or days if it is added to a date.
    count: f64,
}

impl Shift {
    pub fn of_seconds(seconds: f64) -> Self {
        Self {
            seconds,
            ..Self::default()
        }
    }

    pub fn of_count(count: f64) -> Self {
        Self {
            count,
            ..Self::default()
        }
    }

    /// One of a unit, by any of the names that the warehouses give it.
    pub fn of_unit(name: &str) -> Option<Self> {
        let of_months = |months| Self {
            months,
            ..Self::default()
        };
        Some(
            match name.trim_matches(['\'', '"']).to_ascii_lowercase().as_str() {
                "ns" | "nanosecond" | "nanoseconds" => Self::of_seconds(1e-9),
                "us" | "microsecond" | "microseconds" => Self::of_seconds(1e-6),
                "ms" | "millisecond" | "milliseconds" => Self::of_seconds(1e-3),
                "s" | "sec" | "secs" | "second" | "seconds" => Self::of_seconds(1.0),
                "m" | "mi" | "min" | "mins" | "minute" | "minutes" => Self::of_seconds(60.0),
                "h" | "hh" | "hr" | "hrs" | "hour" | "hours" => Self::of_seconds(3_600.0),
                "d" | "dd" | "day" | "days" => Self::of_seconds(DAY),
                "w" | "wk" | "week" | "weeks" => Self::of_seconds(7.0 * DAY),
                "mm" | "mon" | "mons" | "month" | "months" => of_months(1.0),
                "q" | "qtr" | "quarter" | "quarters" => of_months(3.0),
                "y" | "yy" | "yyyy" | "yr" | "yrs" | "year" | "years" => of_months(12.0),
                _ => return None,
            },
        )
    }

    /// `2 days`, `1d, 12 hours` or `01:30:00`. A number alone counts seconds.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut rest, mut total) = (text.trim(), None);
        while !rest.is_empty() {
            let (number, after) = rest.split_at(
                rest.find(|c| !"+-.:0123456789".contains(c))
                    .unwrap_or(rest.len()),
            );
            let after = after.trim_start();
            let (unit, after) = after.split_at(
                after
                    .find(|c: char| !c.is_ascii_alphabetic())
                    .unwrap_or(after.len()),
            );
            let part = if number.contains(':') && unit.is_empty() {
                let sizes = number
                    .trim_start_matches('-')
                    .split(':')
                    .zip([3_600.0, 60.0, 1.0]);
                let seconds: f64 = sizes
                    .map(|(n, size)| Some(n.parse::<f64>().ok()? * size))
                    .sum::<Option<_>>()?;
                Self::of_seconds(if number.starts_with('-') {
                    -seconds
                } else {
                    seconds
                })
            } else {
                Self::of_unit(if unit.is_empty() { "second" } else { unit })?
                    .times(number.parse().ok()?)
            };
            total = Some(part.plus(total.unwrap_or_default()));
            rest = after.trim_start_matches([' ', ',']);
        }
        total
    }

    /// A constant number or interval.
    pub fn of(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::Nested(inner)
            | Expr::UnaryOp {
                op: UnaryOperator::Plus,
                expr: inner,
            } => Self::of(inner),
            Expr::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } => Some(Self::of(expr)?.times(-1.0)),
            Expr::Cast {
                expr,
                data_type: DataType::Interval { .. },
                ..
            } => Self::parse(&constant_text(expr)?),
            Expr::Cast { expr, .. } => Self::of(expr),
            Expr::Value(_) => {
                let text = constant_text(expr)?;
                text.parse()
                    .ok()
                    .filter(|n: &f64| n.is_finite())
                    .map(Self::of_count)
                    .or_else(|| Self::parse(&text))
            }
            Expr::Interval(interval) if interval.last_field.is_none() => match &interval
                .leading_field
            {
                Some(unit) => Some(
                    Self::of_unit(&unit.to_string())?.times(Self::of(&interval.value)?.number()?),
                ),
                None => Self::parse(&constant_text(&interval.value)?),
            },
            Expr::BinaryOp { left, op, right } => {
                let (left, right) = (Self::of(left)?, Self::of(right)?);
                match (op, left.number(), right.number()) {
                    (BinaryOperator::Plus, ..) => Some(left.plus(right)),
                    (BinaryOperator::Minus, ..) => Some(left.plus(right.times(-1.0))),
                    (BinaryOperator::Multiply, Some(factor), _) => Some(right.times(factor)),
                    (BinaryOperator::Multiply, _, Some(factor)) => Some(left.times(factor)),
                    _ => None,
                }
            }
            Expr::Function(function)
                if function
                    .name
                    .to_string()
                    .eq_ignore_ascii_case("make_interval") =>
            {
                let arguments = function.args.to_string();
                arguments.trim_matches(['(', ')']).split(',').try_fold(
                    Self::default(),
                    |total, argument| {
                        let (unit, count) = argument
                            .split_once("=>")
                            .or_else(|| argument.split_once(":="))?;
                        Some(
                            total.plus(
                                Self::of_unit(unit.trim())?.times(count.trim().parse().ok()?),
                            ),
                        )
                    },
                )
            }
            _ => None,
        }
    }

    /// `None` for an interval.
    pub fn number(self) -> Option<f64> {
        (self.seconds == 0.0 && self.months == 0.0).then_some(self.count)
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            months: self.months + other.months,
            count: self.count + other.count,
        }
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            seconds: self.seconds * factor,
            months: self.months * factor,
            count: self.count * factor,
        }
    }

    pub fn counting_days(self) -> Self {
        Self {
            seconds: self.seconds + self.count * DAY,
            count: 0.0,
            ..self
        }
    }

    fn total_seconds(self) -> f64 {
        self.seconds + self.months * MONTH
    }

    pub fn is_forward(self) -> bool {
        self.total_seconds() >= 0.0 && self.count >= 0.0 && self != Self::default()
    }

    pub fn is_backward(self) -> bool {
        self.times(-1.0).is_forward()
    }

    pub fn lead_seconds(self) -> i64 {
        self.total_seconds().max(0.0) as i64
    }

    /// The look-back of a cutoff that is shifted by this much.
    pub fn window(self) -> Window {
        let seconds = (-self.total_seconds()).round() as i64;
        let (text, seconds) = match self {
            _ if self.is_forward() || (seconds == 0 && self.count == 0.0) => {
                ("none".into(), Some(0))
            }
            _ if self.number().is_some() => (format!("{} back", -self.count), None),
            _ if self.count != 0.0 || seconds < 0 => ("unknown".into(), None),
            Self {
                seconds: 0.0,
                months: -1.0,
                ..
            } => ("1 month".into(), Some(seconds)),
            Self {
                seconds: 0.0,
                months,
                ..
            } => (format!("{} months", -months), Some(seconds)),
            _ => (exact_span(seconds), Some(seconds)),
        };
        let is_whole_months =
            seconds > Some(0) && self.seconds == 0.0 && self.months.fract() == 0.0;
        let months = if is_whole_months {
            -self.months as i64
        } else {
            0
        };
        Window {
            text,
            seconds,
            months,
        }
    }
}

/// A literal, or literals joined by `||`.
pub fn constant_text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::Number(digits, _) => Some(digits.clone()),
            other => other.clone().into_string(),
        },
        Expr::TypedString(typed) => typed.value.value.clone().into_string(),
        Expr::Nested(inner) => constant_text(inner),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::StringConcat,
            right,
        } => Some(constant_text(left)? + &constant_text(right)?),
        _ => None,
    }
}
