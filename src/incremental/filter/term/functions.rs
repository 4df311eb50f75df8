//! What SQL's functions do to a watermark or a time.

use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::{Base, Reader, Term};
use crate::incremental::filter::shift::Shift;

#[rustfmt::skip]
const CLOCKS: [&str; 10] = [
    "clock_timestamp", "current_date", "current_timestamp", "getdate", "localtimestamp", "now", "statement_timestamp",
    "sysdate", "systimestamp", "transaction_timestamp",
];

/// Whether this bare word, with no parentheses, reads the clock.
pub fn is_clock(word: &str) -> bool {
    ["current_date", "current_timestamp", "localtimestamp"]
        .iter()
        .any(|clock| clock.eq_ignore_ascii_case(word))
}

pub fn clock(function: &str) -> Term {
    Term {
        is_date: function.eq_ignore_ascii_case("current_date"),
        ..Term::new(Base::Clock)
    }
}

fn name_and_arguments(function: &Function) -> Option<(String, Vec<&Expr>)> {
    let arguments = match &function.args {
        FunctionArguments::List(list) => &list.args[..],
        _ => &[],
    };
    let expressions = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    Some((
        function.name.to_string().to_ascii_lowercase(),
        expressions.collect::<Option<_>>()?,
    ))
}

/// The unit, the earlier time and the later time of a `datediff`.
pub fn date_difference(expr: &Expr) -> Option<(Shift, &Expr, &Expr)> {
    let Expr::Function(function) = expr else {
        return None;
    };
    let (name, arguments) = name_and_arguments(function)?;
    match (&*name, &arguments[..]) {
        ("datediff" | "timediff" | "timestampdiff", [unit, earlier, later]) => {
            Some((Shift::of_unit(&unit.to_string())?, earlier, later))
        }
        _ => None,
    }
}

impl Reader<'_> {
    pub(super) fn function(&self, function: &Function, select: usize) -> Option<Term> {
        let (name, arguments) = name_and_arguments(function)?;
        let term = |expr: &&Expr| self.term(expr, select);
        let all = |exprs: &[&Expr]| exprs.iter().map(term).collect::<Option<Vec<_>>>();
        let moved = |time, unit: &str, count: &Expr| {
            let by = Shift::of_unit(unit).zip(Shift::of(count).and_then(Shift::number));
            Some(term(time)?.shifted(by.map(|(unit, count)| unit.times(count))))
        };
        match (&*name, &arguments[..]) {
            _ if CLOCKS.contains(&&*name) => Some(clock(&name)),
            ("max" | "min" | "any_value", [value]) => aggregate(&name, term(value)?),
            ("dateadd" | "date_add" | "timeadd" | "timestampadd", [unit, count, time]) => {
                moved(time, &unit.to_string(), count)
            }
            ("add_months", [time, count]) => moved(time, "month", count),
            ("date_add", [time, by]) => Some(term(time)?.shifted(Shift::of(by))),
            ("date_subtract", [time, by]) => {
                Some(term(time)?.shifted(Shift::of(by).map(|by| by.times(-1.0))))
            }
            ("date" | "to_date" | "try_to_date", [time, ..]) => Some(Term {
                is_date: true,
                ..term(time)?
            }),
            ("date_trunc" | "date_bin", [_, time, ..])
            | ("convert_timezone" | "timezone", [.., time])
            | (
                "trunc" | "time_slice" | "nullif" | "to_char" | "to_varchar" | "to_number",
                [time, ..],
            ) => term(time),
            (_, [time, ..]) if name.trim_start_matches("try_").starts_with("to_timestamp") => {
                Some(Term {
                    is_date: false,
                    ..term(time)?
                })
            }
            ("zeroifnull", [value]) => Some(Term {
                has_fallback: true,
                ..term(value)?
            }),
            ("coalesce" | "nvl" | "ifnull", [first, rest @ ..]) => match term(first)? {
                // Whatever stands in for an empty table, the watermark decides from then on.
                mark @ Term {
                    base: Base::Mark(_),
                    ..
                } => Some(Term {
                    has_fallback: !rest.is_empty(),
                    ..mark
                }),
                first => Term::either([vec![first], all(rest)?].concat()),
            },
            ("iff", [_, results @ ..]) => Term::either(all(results)?),
            ("greatest" | "least" | "greatest_ignore_nulls" | "least_ignore_nulls", _) => {
                self.extreme(&name, arguments.iter().map(term).collect())
            }
            _ => None,
        }
    }

    /// `greatest` or `least` of a watermark and something else, which may move the cutoff by any distance.
    fn extreme(&self, name: &str, terms: Vec<Option<Term>>) -> Option<Term> {
        let terms = Term::understood(terms)?;
        let is_harmless = |term: &Term| match term.base {
            Base::Fixed => name.starts_with("greatest"),
            Base::Clock => name.starts_with("least") && term.shift == Some(Shift::default()),
            _ => true,
        };
        let keeps_shift = terms.iter().all(is_harmless);
        let skips_nulls = self
            .outline
            .dialect
            .capabilities()
            .least_and_greatest_skip_nulls
            || name.ends_with("nulls");
        let had_fallback = terms.iter().any(|term| term.has_fallback);
        let term = Term::either(terms)?;
        let has_fallback = had_fallback || (skips_nulls && term.has_fallback);
        Some(Term {
            shift: term.shift.filter(|_| keeps_shift),
            has_fallback,
            ..term
        })
    }
}

fn aggregate(name: &str, value: Term) -> Option<Term> {
    let value = match value.base {
        Base::Own(column) if name == "max" => Term {
            base: Base::Mark(column),
            has_fallback: false,
            ..value
        },
        // The lowest of several groups' watermarks lies an unknown way behind the highest.
        Base::Mark(_) if value.is_grouped && name != "max" => value.shifted(None),
        Base::Mark(_) | Base::Clock | Base::Fixed => value,
        Base::Own(_) | Base::Input { .. } => return None,
    };
    Some(Term {
        is_grouped: false,
        ..value
    })
}
