//! `modules.itertools`.

use crate::diagnostic::Result;
use crate::jinja::value::Generator;
use crate::jinja::{Args, Operator, Value, fail, limits};

/// Where `count`, `cycle` and `repeat` stop, though in Python they never do.
const MAX_INFINITE_ITEMS: usize = 100_000;

type Tool = fn(&Args) -> Result<Vec<Value>>;

const TOOLS: [(&str, Tool); 14] = [
    ("chain", |args| lists(args).map(|lists| lists.concat())),
    ("count", |args| {
        let step = args.get(1, "step").cloned().unwrap_or(Value::Int(1));
        let start = args.get(0, "start").cloned().unwrap_or(Value::Int(0));
        Ok(
            std::iter::successors(Some(start), |last| last.operate(Operator::Add, &step).ok())
                .take(MAX_INFINITE_ITEMS)
                .collect(),
        )
    }),
    ("cycle", |args| {
        Ok(items(args)?
            .into_iter()
            .cycle()
            .take(MAX_INFINITE_ITEMS)
            .collect())
    }),
    ("repeat", |args| {
        let times = args.count_or(1, "times", MAX_INFINITE_ITEMS)?;
        limits::check_item_count(times)?;
        Ok(vec![args.required(0, "object")?.clone(); times])
    }),
    ("accumulate", |args| {
        let mut totals = Vec::from_iter(
            args.keyword("initial")
                .filter(|initial| !initial.is_none())
                .cloned(),
        );
        for item in items(args)? {
            totals.push(match (totals.last(), args.given(1, "func")) {
                (None, _) => item,
                (Some(total), None) => total.operate(Operator::Add, &item)?,
                (Some(total), Some(combine)) => {
                    combine.call(&Args::new(args.context, [total.clone(), item]))?
                }
            });
        }
        Ok(totals)
    }),
    ("compress", |args| {
        let pairs = items(args)?
            .into_iter()
            .zip(args.required(1, "selectors")?.iterate()?);
        Ok(pairs
            .filter(|(_, selector)| selector.is_true())
            .map(|(item, _)| item)
            .collect())
    }),
    ("islice", |args| {
        let [first, second, step] = [1, 2, 3].map(|index| args.or_none(index, ""));
        let (start, stop) = if args.positional.len() > 2 {
            (first, second)
        } else {
            (Value::None, first)
        };
        Value::list(items(args)?)
            .slice(&start, &stop, &step)?
            .iterate()
    }),
    ("starmap", |args| {
        let call = |arguments: &Value| {
            args.required(0, "function")?
                .call(&Args::new(args.context, arguments.iterate()?))
        };
        args.required(1, "iterable")?
            .iterate()?
            .iter()
            .map(call)
            .collect()
    }),
    ("tee", |args| {
        let items = items(args)?;
        let copies = args.count_or(1, "n", 2)?;
        limits::spend_items((items.len() + 1).saturating_mul(copies))?;
        Ok((0..copies).map(|_| Generator::of(items.clone())).collect())
    }),
    ("zip_longest", |args| {
        let lists = lists(args)?;
        let fill = Value::from(args.keyword("fillvalue"));
        let length = lists.iter().map(Vec::len).max().unwrap_or(0);
        limits::spend(length.saturating_mul(lists.len()))?;
        Ok((0..length)
            .map(|index| Value::tuple(lists.iter().map(|list| list.get(index).unwrap_or(&fill))))
            .collect())
    }),
    ("product", |args| {
        let lists = lists(args)?;
        let length = lists
            .len()
            .saturating_mul(args.count_or(usize::MAX, "repeat", 1)?);
        arrangements(length, |place| &lists[place % lists.len()], |_, _| true)
    }),
    ("permutations", |args| {
        choose(args, |chosen, next| !chosen.contains(&next))
    }),
    ("combinations", |args| {
        choose(args, |chosen, next| {
            chosen.last().is_none_or(|last| *last < next)
        })
    }),
    ("combinations_with_replacement", |args| {
        choose(args, |chosen, next| {
            chosen.last().is_none_or(|last| *last <= next)
        })
    }),
];

pub fn module() -> Value {
    Value::dict(TOOLS.map(|(name, tool)| {
        let function = move |args: &Args| {
            let made = tool(args)?;
            limits::spend_items(made.len()).map(|()| Generator::of(made))
        };
        (name, Value::function(function))
    }))
}

fn items(args: &Args) -> Result<Vec<Value>> {
    args.required(0, "iterable")?.iterate()
}

fn lists(args: &Args) -> Result<Vec<Vec<Value>>> {
    args.positional.iter().map(Value::iterate).collect()
}

fn choose(args: &Args, may_follow: fn(&[usize], usize) -> bool) -> Result<Vec<Value>> {
    let items = items(args)?;
    arrangements(args.count_or(1, "r", items.len())?, |_| &items, may_follow)
}

/// Every tuple of `length` items, where position `i` draws from `choices(i)`. `may_follow` decides
/// whether an index may come after those already chosen.
fn arrangements<'a>(
    length: usize,
    choices: impl Fn(usize) -> &'a [Value],
    may_follow: fn(&[usize], usize) -> bool,
) -> Result<Vec<Value>> {
    if length > 1000 {
        return fail("a product or a combination can have at most 1000 places");
    }
    let mut rows = vec![Vec::new()];
    for place in 0..length {
        let mut longer = Vec::new();
        for row in &rows {
            limits::spend(choices(place).len() * (place + 1))?;
            let next = (0..choices(place).len()).filter(|next| may_follow(row, *next));
            longer.extend(next.map(|next| [row, &[next][..]].concat()));
            limits::check_item_count(longer.len())?;
        }
        rows = longer;
    }
    Ok(rows
        .iter()
        .map(|row| {
            Value::tuple(
                row.iter()
                    .enumerate()
                    .map(|(place, at)| &choices(place)[*at]),
            )
        })
        .collect())
}
