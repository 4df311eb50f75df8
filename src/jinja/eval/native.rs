//! Rendering to a value rather than to text, as dbt does for YAML.

use std::sync::Arc;

use minijinja::machinery::ast::{CallArg, Expr, Stmt, UnaryOpKind};

use super::Evaluator;
use super::expression::from_literal;
use crate::diagnostic::{Diagnostic, Result};
use crate::jinja::syntax::{Origin, Program};
use crate::jinja::{Context, Value, limits};

/// A filter that says which type the rendered text is to have.
#[derive(Clone, Copy, strum::EnumString)]
enum Marker {
    #[strum(serialize = "as_text")]
    Text,
    #[strum(serialize = "as_bool")]
    Bool,
    #[strum(serialize = "as_number")]
    Number,
    #[strum(serialize = "as_native")]
    Native,
}

#[derive(Default)]
pub struct Output {
    pieces: usize,
    last: Value,
    /// The strings that marker filters returned. As in dbt, a marker takes effect only if its
    /// string is the whole output.
    marked: Vec<(Arc<str>, Marker)>,
}

impl Output {
    pub fn add(&mut self, piece: Value) {
        self.pieces += 1;
        self.last = piece;
    }

    pub fn apply_marker(&mut self, filter: &str, input: &Value) -> Option<Value> {
        let marker = filter.parse().ok()?;
        let text = Arc::<str>::from(input.to_string());
        self.marked.push((text.clone(), marker));
        Some(text.into())
    }
}

pub fn native(program: &Arc<Program>, context: &dyn Context) -> Result<Value> {
    let mut evaluator = Evaluator::new(program, context);
    evaluator.native = Some(Output::default());
    evaluator.run_text()?;
    let Some(Output {
        pieces: 1,
        last,
        marked,
    }) = evaluator.native
    else {
        return Ok(evaluator.out.into());
    };
    let is_last = |(text, _): &&(Arc<str>, Marker)| matches!(&last, Value::Str(last) if Arc::ptr_eq(last, text));
    let Some((text, marker)) = marked.iter().find(is_last) else {
        return Ok(last);
    };
    // The text may be a secret, so it is not quoted.
    let refuse = |filter, wanted| {
        Err(Diagnostic::project(format!(
            "`{filter}` is given something other than {wanted}"
        )))
    };
    match (marker, literal(text)) {
        (Marker::Bool, Some(value @ Value::Bool(_)))
        | (Marker::Number, Some(value @ (Value::Int(_) | Value::Float(_))))
        | (Marker::Native, Some(value)) => Ok(value),
        (Marker::Text | Marker::Native, _) => Ok(last),
        (Marker::Bool, _) => refuse("as_bool", "`True` or `False`, with a capital"),
        (Marker::Number, _) => refuse("as_number", "a number"),
    }
}

/// Python's `ast.literal_eval`.
fn literal(text: &str) -> Option<Value> {
    let text = text.trim();
    if !text.ends_with(['\'', '"', ')', ']', '}']) && text.contains(|c: char| c.is_ascii_digit()) {
        let digits = text.trim_start_matches(['-', '+']);
        if digits.starts_with('0')
            && digits.bytes().all(|b| b.is_ascii_digit())
            && !digits.trim_matches('0').is_empty()
        {
            return None;
        }
        if digits.starts_with('.') {
            return text.parse::<f64>().ok().map(Value::from);
        }
    }
    let program = Program::parse(&format!("{{{{ {text} }}}}"), Origin(None)).ok()?;
    let [Stmt::EmitExpr(emit)] = program.statements() else {
        return None;
    };
    value_of_literal(&emit.expr, &program)
}

fn value_of_literal(expr: &Expr, program: &Program) -> Option<Value> {
    let all = |items: &[Expr]| {
        items
            .iter()
            .map(|item| value_of_literal(item, program))
            .collect::<Option<Vec<_>>>()
    };
    match expr {
        Expr::Const(_) if matches!(program.source(expr.span()), "true" | "false" | "none") => None,
        Expr::Const(constant) => Some(from_literal(&constant.value)),
        Expr::UnaryOp(unary) => match (&unary.op, &unary.expr) {
            (UnaryOpKind::Neg, Expr::Const(constant)) => {
                from_literal(&constant.value).negate().ok()
            }
            _ => None,
        },
        Expr::List(list) => all(&list.items).map(Value::list),
        Expr::Tuple(tuple) => all(&tuple.items).map(Value::tuple),
        Expr::Map(map) => Some(Value::dict(
            all(&map.keys)?.into_iter().zip(all(&map.values)?),
        )),
        _ => None,
    }
}

/// Whether Jinja2 would constant-fold this expression, which turns its value into text.
pub fn is_constant(expr: &Expr) -> bool {
    let all = |items: &[Expr]| items.iter().all(is_constant);
    let all_arguments = |arguments: &[CallArg]| {
        arguments.iter().all(|arg| matches!(arg, CallArg::Pos(value) | CallArg::Kwarg(_, value) if is_constant(value)))
    };
    limits::with_stack(|| match expr {
        Expr::Const(_) => true,
        Expr::List(list) => all(&list.items),
        Expr::Tuple(tuple) => all(&tuple.items),
        Expr::Map(map) => all(&map.keys) && all(&map.values),
        Expr::UnaryOp(unary) => is_constant(&unary.expr),
        Expr::BinOp(binary) => is_constant(&binary.left) && is_constant(&binary.right),
        Expr::IfExpr(choice) => {
            is_constant(&choice.test_expr)
                && is_constant(&choice.true_expr)
                && choice.false_expr.iter().all(is_constant)
        }
        Expr::Filter(filter) => {
            filter.name.parse::<Marker>().is_err()
                && filter.expr.iter().all(is_constant)
                && all_arguments(&filter.args)
        }
        _ => false,
    })
}
