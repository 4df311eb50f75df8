//! `for` loops and their `loop` variable.
//!
//! As in Jinja2, an item is fetched and filtered only when it is needed, so a loop sees what its
//! body changes.

use minijinja::machinery::ast;
use parking_lot::Mutex;

use super::{Evaluator, Flow, Stop};
use crate::diagnostic::Result;
use crate::jinja::{Args, List, Object, Value, fail, limits};

#[derive(Clone)]
pub struct ActiveLoop<'a> {
    syntax: &'a ast::ForLoop<'a>,
    /// The `loop` variable, which holds a `Loop`.
    variable: Value,
    /// How many variables there were outside the loop.
    outer_variables: usize,
}

struct Loop {
    source: List,
    /// The items so far that passed the filter.
    taken: List,
    depth: usize,
    progress: Mutex<Progress>,
    /// Holds the arguments of the last `loop.changed`.
    last_seen: List,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// How many items of `source` have been read.
    fetched: usize,
    /// The position of the current item in `taken`.
    index: usize,
}

impl<'a> Evaluator<'a> {
    pub(super) fn run_loop(
        &mut self,
        syntax: &'a ast::ForLoop<'a>,
        items: &Value,
        depth: usize,
    ) -> Flow<()> {
        let source = match items {
            Value::List(list) | Value::Tuple(list) => list.clone(),
            _ => items.iterate()?.into_iter().collect(),
        };
        let state = Loop {
            source,
            taken: List::default(),
            depth,
            progress: Mutex::default(),
            last_seen: List::default(),
        };
        let running = ActiveLoop {
            syntax,
            variable: Value::object(state),
            outer_variables: self.variables.len(),
        };
        self.loops.push(running.clone());
        let has_finished_an_iteration = self.run_iterations(&running);
        self.loops.pop();
        if has_finished_an_iteration? {
            Ok(())
        } else {
            self.scoped(|inner| inner.statements(&syntax.else_body))
        }
    }

    fn run_iterations(&mut self, running: &ActiveLoop<'a>) -> Flow<bool> {
        let Some(state) = running.variable.downcast::<Loop>() else {
            return Ok(false);
        };
        let mut has_finished_an_iteration = false;
        for index in 0.. {
            self.fetch(running, index + 1)?;
            let Some(item) = state.taken.get(index) else {
                break;
            };
            state.progress.lock().index = index;
            let turn = self.scoped(|inner| {
                inner.assign(&running.syntax.target, item)?;
                inner.define("loop", running.variable.clone());
                inner.statements(&running.syntax.body)
            });
            match turn {
                Ok(()) => has_finished_an_iteration = true,
                Err(Stop::Continue) => {}
                Err(Stop::Break) => break,
                Err(stop) => return Err(stop),
            }
        }
        Ok(has_finished_an_iteration)
    }

    /// Takes items from the source until `wanted` have passed the filter, or there are no more.
    fn fetch(&mut self, running: &ActiveLoop<'a>, wanted: usize) -> Flow<()> {
        let Some(state) = running.variable.downcast::<Loop>() else {
            return Ok(());
        };
        while state.taken.len() < wanted {
            let fetched = state.progress.lock().fetched;
            let Some(item) = state.source.get(fetched) else {
                break;
            };
            state.progress.lock().fetched += 1;
            limits::spend(1)?;
            if self.passes_filter(running, &item)? {
                state.taken.push(item);
            }
        }
        Ok(())
    }

    fn passes_filter(&mut self, running: &ActiveLoop<'a>, item: &Value) -> Flow<bool> {
        let Some(filter) = &running.syntax.filter_expr else {
            return Ok(true);
        };
        let hidden = self
            .variables
            .split_off(running.outer_variables.min(self.variables.len()));
        let verdict = self.scoped(|inner| {
            inner.assign(&running.syntax.target, item.clone())?;
            limits::nested(|| Ok(inner.eval(filter)))?
        });
        self.variables.extend(hidden);
        Ok(verdict?.is_true())
    }

    fn running(&self, variable: &Value) -> Option<ActiveLoop<'a>> {
        self.loops
            .iter()
            .rev()
            .find(|running| running.variable.is(variable))
            .cloned()
    }

    /// If `owner` is a `loop`, fetches the items that its attribute depends on.
    pub(super) fn look_ahead_for(&mut self, owner: &Value, attribute: &str) -> Flow<()> {
        let wanted = match (owner.downcast::<Loop>(), attribute) {
            (Some(state), "last" | "nextitem") => state.progress.lock().index + 2,
            (Some(_), "length" | "revindex" | "revindex0") => usize::MAX,
            _ => return Ok(()),
        };
        self.running(owner)
            .map_or(Ok(()), |running| self.fetch(&running, wanted))
    }

    /// A closure runs in another evaluator and cannot advance this one's loops. If its source
    /// mentions `loop`, all remaining items are fetched now.
    pub(super) fn prefetch_loops_for(&mut self, source: &str) -> Flow<()> {
        if !source.contains("loop") {
            return Ok(());
        }
        self.loops
            .clone()
            .iter()
            .try_for_each(|running| self.fetch(running, usize::MAX))
    }

    /// `loop(items)` in a recursive loop. `None` if `callee` is anything else.
    pub(super) fn recurse(&mut self, callee: &Value, args: &Args) -> Flow<Option<Value>> {
        let Some(state) = callee.downcast::<Loop>() else {
            return Ok(None);
        };
        let Some(running) = self
            .running(callee)
            .filter(|running| running.syntax.recursive)
        else {
            return Ok(None);
        };
        let items = args.required(0, "iterable")?;
        limits::nested(|| {
            Ok(self.captured(|inner| inner.run_loop(running.syntax, items, state.depth + 1)))
        })?
        .map(Some)
    }
}

impl Object for Loop {
    fn type_name(&self) -> &'static str {
        "loop"
    }

    fn attribute(&self, name: &str) -> Option<Value> {
        let Progress { fetched, index } = *self.progress.lock();
        // Exact once the evaluator has looked ahead, and whenever there is no filter.
        let length = self.taken.len() + self.source.len().saturating_sub(fetched);
        Some(match name {
            "index" => (index + 1).into(),
            "index0" => index.into(),
            "revindex" => length.saturating_sub(index).into(),
            "revindex0" => length.saturating_sub(index + 1).into(),
            "first" => (index == 0).into(),
            "last" => (index + 1 >= length).into(),
            "length" => length.into(),
            "depth" => (self.depth + 1).into(),
            "depth0" => self.depth.into(),
            "previtem" => self.taken.get(index.checked_sub(1)?)?,
            "nextitem" => self
                .taken
                .get(index + 1)
                .or_else(|| self.source.get(fetched))?,
            _ => return None,
        })
    }

    fn method(&self, name: &str, args: &Args) -> Result<Option<Value>> {
        match name {
            "cycle" if args.positional.is_empty() => {
                fail("`loop.cycle` needs something to cycle through")
            }
            "cycle" => Ok(args
                .positional
                .get(self.progress.lock().index % args.positional.len())
                .cloned()),
            "changed" => {
                let now = Value::tuple(&args.positional);
                let before = self
                    .last_seen
                    .edit(|seen| std::mem::replace(seen, vec![now.clone()]));
                Ok(Some((before != [now]).into()))
            }
            _ => Ok(None),
        }
    }
}
