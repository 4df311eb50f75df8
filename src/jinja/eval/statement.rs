//! Statements: output, conditions, assignments and blocks.

use std::fmt::Write;

use minijinja::machinery::ast::{Expr, Stmt};

use super::{Evaluator, Flow, Stop};
use crate::diagnostic::{Diagnostic, Result};
use crate::jinja::library::Namespace;
use crate::jinja::{Value, fail, limits};

impl<'a> Evaluator<'a> {
    pub(super) fn statements(&mut self, statements: &'a [Stmt<'a>]) -> Flow<()> {
        limits::spend(statements.len())?;
        limits::with_stack(|| {
            statements
                .iter()
                .try_for_each(|statement| self.statement(statement))
        })
    }

    fn statement(&mut self, statement: &'a Stmt<'a>) -> Flow<()> {
        let (outcome, span) = match statement {
            Stmt::EmitRaw(raw) => (self.print_raw(raw.raw).map_err(Stop::from), raw.span()),
            Stmt::EmitExpr(emit) => (self.print_expression(&emit.expr), emit.span()),
            Stmt::IfCond(branch) => {
                let body = if self.eval(&branch.expr)?.is_true() {
                    &branch.true_body
                } else {
                    &branch.false_body
                };
                return self.statements(body);
            }
            Stmt::ForLoop(each) => {
                let items = self.eval(&each.iter)?;
                (self.run_loop(each, &items, 0), each.span())
            }
            Stmt::Set(set) => {
                let value = self.eval(&set.expr)?;
                (self.assign(&set.target, value), set.span())
            }
            Stmt::SetBlock(set) => {
                let value = self.filtered_block(&set.body, set.filter.as_ref());
                (
                    value.and_then(|value| self.assign(&set.target, value)),
                    set.span(),
                )
            }
            Stmt::FilterBlock(block) => (
                self.filtered_block(&block.body, Some(&block.filter))
                    .and_then(|text| self.print(text)),
                block.span(),
            ),
            Stmt::WithBlock(with) => {
                let values = with
                    .assignments
                    .iter()
                    .map(|(_, value)| self.eval(value))
                    .collect::<Flow<Vec<_>>>()?;
                let outcome = self.scoped(|inner| {
                    let mut pairs = with.assignments.iter().zip(values);
                    pairs.try_for_each(|((target, _), value)| inner.assign(target, value))?;
                    inner.statements(&with.body)
                });
                (outcome, with.span())
            }
            Stmt::Macro(definition) => {
                let closure = self.closure(definition)?;
                self.define(definition.name, closure);
                return Ok(());
            }
            Stmt::CallBlock(block) => {
                let body = self.closure(&block.macro_decl)?;
                (
                    self.call(&block.call, Some(body))
                        .and_then(|text| self.print(text)),
                    block.call.span(),
                )
            }
            Stmt::Do(run) => (self.call(&run.call, None).map(drop), run.span()),
            Stmt::Break(_) => return Err(Stop::Break),
            Stmt::Continue(_) => return Err(Stop::Continue),
            Stmt::Template(template) => return self.statements(&template.children),
            Stmt::Block(block) => return self.scoped(|inner| inner.statements(&block.body)),
            Stmt::AutoEscape(block) => (unsupported("autoescape"), block.span()),
            Stmt::Import(import) => (unsupported("import"), import.span()),
            Stmt::FromImport(import) => (unsupported("from"), import.span()),
            Stmt::Extends(extends) => (unsupported("extends"), extends.span()),
            Stmt::Include(include) => (unsupported("include"), include.span()),
        };
        self.located(outcome, span)
    }

    fn print_raw(&mut self, text: &str) -> Result<()> {
        if let Some(native) = &mut self.native {
            native.add(text.into());
        }
        self.out.push_str(text);
        self.account_for(text.len())
    }

    fn print_expression(&mut self, expr: &'a Expr<'a>) -> Flow<()> {
        let value = self.eval(expr)?;
        let is_folded = self.native.is_some() && super::native::is_constant(expr);
        self.print(if is_folded {
            value.to_string().into()
        } else {
            value
        })
    }

    fn print(&mut self, value: Value) -> Flow<()> {
        let before = self.out.len();
        write!(self.out, "{value}").ok();
        if let Some(native) = &mut self.native {
            native.add(value);
        }
        Ok(self.account_for(self.out.len() - before)?)
    }

    fn account_for(&self, printed: usize) -> Result<()> {
        limits::check_text_size(self.out.len())?;
        limits::spend_text(printed)
    }

    fn filtered_block(
        &mut self,
        body: &'a [Stmt<'a>],
        filters: Option<&'a Expr<'a>>,
    ) -> Flow<Value> {
        let mut value = self.captured(|inner| inner.statements(body))?;
        let mut chain = Vec::new();
        let mut next = filters;
        while let Some(Expr::Filter(filter)) = next {
            chain.push(filter);
            next = filter.expr.as_ref();
        }
        for filter in chain.into_iter().rev() {
            value = self.apply_filter(filter, value)?;
        }
        Ok(value)
    }

    pub(super) fn assign(&mut self, target: &'a Expr<'a>, value: Value) -> Flow<()> {
        match target {
            Expr::Var(variable) => self.define(variable.id, value),
            Expr::List(targets) => {
                let values = value.iterate()?;
                if values.len() != targets.items.len() {
                    fail(format!("cannot unpack {} values into {} names", values.len(), targets.items.len()))?;
                }
                targets.items.iter().zip(values).try_for_each(|(target, value)| self.assign(target, value))?;
            }
            Expr::GetAttr(field) => match self.eval(&field.expr)?.defined()?.downcast::<Namespace>() {
                Some(namespace) => namespace.0.insert(field.name, value),
                None => Err(Diagnostic::project("only a namespace can have an attribute set")
                    .hint("make one with `namespace()`, or change a dict with `{% do d.update({…}) %}`"))?,
            },
            _ => fail("cannot assign to this")?,
        }
        Ok(())
    }
}

fn unsupported(tag: &str) -> Flow<()> {
    Err(
        Diagnostic::project(format!("`{{% {tag} %}}` is not supported"))
            .hint("every macro of the project and its packages can be called without importing it")
            .into(),
    )
}
