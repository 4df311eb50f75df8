//! The selects, clauses and CTEs of any SQL, found from its tokens in one pass. Positions are token indexes.

use std::collections::HashMap;
use std::ops::Range;

use super::sources::{self, Source};
use crate::sql::token::{self, Token};
use crate::sql::{Dialect, Relation};

pub struct Outline<'a> {
    pub dialect: Dialect,
    sql: &'a str,
    tokens: Vec<Token<'a>>,
    /// The other end of each bracket and `case`. Any other token is its own.
    partners: Vec<usize>,
    pub selects: Vec<Select>,
    pub ctes: Vec<Cte>,
    /// Each `<`, `>` and `between` in a condition on rows, and its select.
    pub operators: Vec<(usize, usize)>,
    selects_by_group: HashMap<Group, Vec<usize>>,
    ctes_by_name: HashMap<String, Vec<usize>>,
}

/// An opening parenthesis, or `None` for the outermost level.
pub type Group = Option<usize>;

#[derive(Default)]
pub struct Select {
    pub group: Group,
    pub span: Range<usize>,
    pub list: Range<usize>,
    pub from: Range<usize>,
    pub order_by: Range<usize>,
    pub is_grouped: bool,
    pub sources: Vec<Source>,
    /// Whether it reads the model's own table, and nothing else.
    pub is_about_own_table: bool,
}

pub struct Cte {
    pub name: String,
    /// From the name to the closing parenthesis.
    pub span: Range<usize>,
    pub body: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Clause {
    List,
    From,
    Condition,
    OrderBy,
    Other,
}

/// A level of brackets. One that holds no select of its own belongs to the clause around it.
#[derive(Clone, Copy)]
struct Level {
    group: Group,
    select: Option<usize>,
    owns_select: bool,
    clause: Clause,
    /// Within `from`, whether a join's condition has begun.
    is_in_on: bool,
}

impl<'a> Outline<'a> {
    pub fn new(sql: &'a str, this: &Relation, dialect: Dialect) -> Self {
        let tokens: Vec<Token> = token::code(sql, dialect).collect();
        let mut outline = Self {
            dialect,
            sql,
            partners: partners(&tokens),
            tokens,
            selects: Vec::new(),
            ctes: Vec::new(),
            operators: Vec::new(),
            selects_by_group: HashMap::new(),
            ctes_by_name: HashMap::new(),
        };
        outline.find_clauses();
        for select in outline.inner_first() {
            let found = sources::read(&outline, outline.selects[select].from.clone(), this);
            outline.selects[select].is_about_own_table =
                !found.is_empty() && found.iter().all(|source| source.is_own_table(&outline));
            outline.selects[select].sources = found;
        }
        outline
    }

    fn find_clauses(&mut self) {
        let mut level = Level {
            group: None,
            select: None,
            owns_select: false,
            clause: Clause::Other,
            is_in_on: false,
        };
        let mut outer = Vec::new();
        for at in 0..self.tokens.len() {
            let token = self.tokens[at];
            if token.is("(") && self.partner(at) > at {
                self.note_cte(at);
                let inner = Level {
                    group: Some(at),
                    owns_select: false,
                    ..level
                };
                outer.push(std::mem::replace(&mut level, inner));
            } else if token.is(")") && level.group == Some(self.partner(at)) {
                self.end_select(&mut level, at);
                level = outer.pop().unwrap_or(level);
            } else if self.is_keyword(at, &["select"]) {
                self.end_select(&mut level, at);
                let select = self.selects.len();
                level = Level {
                    select: Some(select),
                    owns_select: true,
                    clause: Clause::List,
                    is_in_on: false,
                    ..level
                };
                self.selects_by_group
                    .entry(level.group)
                    .or_default()
                    .push(select);
                self.selects.push(Select {
                    group: level.group,
                    span: at..at,
                    list: at + 1..at + 1,
                    ..Select::default()
                });
            } else if token.is_any(&["<", ">", "between"])
                && (level.clause == Clause::Condition || level.is_in_on)
            {
                self.operators
                    .extend(level.select.map(|select| (at, select)));
            } else if level.owns_select {
                self.follow_clause(&mut level, at);
            }
        }
        self.end_select(&mut level, self.tokens.len());
    }

    fn follow_clause(&mut self, level: &mut Level, at: usize) {
        let is = |words: &[&str]| self.is_keyword(at, words);
        let next = if is(&["from"])
            && level.clause == Clause::List
            && !self.is_before(at, &["distinct"])
        {
            Clause::From
        } else if is(&["where", "having", "qualify"]) {
            Clause::Condition
        } else if is(&["order"]) && self.is(at + 1, &["by"]) {
            Clause::OrderBy
        } else if is(&["group"]) && self.is(at + 1, &["by"]) {
            if let Some(select) = level.select {
                self.selects[select].is_grouped = true;
            }
            Clause::Other
        } else if is(&["union", "intersect", "except", "minus", ";"]) {
            return self.end_select(level, at);
        } else {
            level.is_in_on =
                level.clause == Clause::From && (is(&["on"]) || (level.is_in_on && !is(&["join"])));
            return;
        };
        self.begin_clause(level, next, at);
    }

    fn begin_clause(&mut self, level: &mut Level, next: Clause, at: usize) {
        let Some(select) = level.select.map(|select| &mut self.selects[select]) else {
            return;
        };
        match level.clause {
            Clause::List => select.list.end = at,
            Clause::From => select.from.end = at,
            Clause::OrderBy => select.order_by.end = at,
            Clause::Condition | Clause::Other => {}
        }
        match next {
            Clause::From => select.from = at + 1..at + 1,
            Clause::OrderBy => select.order_by = at + 2..at + 2,
            _ => {}
        }
        select.span.end = at;
        (level.clause, level.is_in_on) = (next, false);
    }

    fn end_select(&mut self, level: &mut Level, at: usize) {
        if std::mem::take(&mut level.owns_select) {
            self.begin_clause(level, Clause::Other, at);
        }
    }

    /// Notes `name as (` after `with` or a comma.
    fn note_cte(&mut self, body: usize) {
        let hints = ["materialized", "not"]
            .iter()
            .enumerate()
            .take_while(|(n, hint)| self.is_before(body - n, &[hint]));
        let Some(name_at) = body
            .checked_sub(hints.count() + 2)
            .filter(|name| self.is(name + 1, &["as"]))
        else {
            return;
        };
        if let Some(name) = self
            .name(name_at)
            .filter(|_| self.is_before(name_at, &["with", "recursive", ","]))
        {
            self.ctes_by_name
                .entry(name.clone())
                .or_default()
                .push(self.ctes.len());
            self.ctes.push(Cte {
                name,
                span: name_at..self.partner(body) + 1,
                body,
            });
        }
    }

    pub fn token(&self, at: usize) -> Option<&Token<'a>> {
        self.tokens.get(at)
    }

    pub fn is(&self, at: usize, texts: &[&str]) -> bool {
        self.token(at).is_some_and(|token| token.is_any(texts))
    }

    pub fn is_before(&self, at: usize, texts: &[&str]) -> bool {
        at > 0 && self.is(at - 1, texts)
    }

    /// A word after a dot or a colon is a column's or a field's name, whatever it spells.
    pub fn is_keyword(&self, at: usize, texts: &[&str]) -> bool {
        self.is(at, texts) && !self.is_before(at, &[".", ":"])
    }

    /// The catalog name that the token spells.
    pub fn name(&self, at: usize) -> Option<String> {
        self.token(at)
            .filter(|token| token.is_name())
            .map(|token| self.dialect.stored_name(token.text))
    }

    pub fn partner(&self, at: usize) -> usize {
        self.partners.get(at).copied().unwrap_or(at)
    }

    /// The positions in `span`, without what lies within brackets or a `case`.
    pub fn outermost(&self, span: Range<usize>) -> impl Iterator<Item = usize> {
        let next = |at: &usize| Some(self.partner(*at).max(*at) + 1);
        std::iter::successors(Some(span.start), next).take_while(move |at| *at < span.end)
    }

    /// `span` cut at each outermost token that is one of `separators`.
    pub fn split(&self, span: Range<usize>, separators: &[&str]) -> Vec<Range<usize>> {
        let ends = self
            .outermost(span.clone())
            .filter(|at| self.is_keyword(*at, separators))
            .chain([span.end]);
        ends.scan(span.start, |start, end| {
            Some(std::mem::replace(start, end + 1)..end)
        })
        .collect()
    }

    pub fn bytes(&self, span: Range<usize>) -> Range<usize> {
        match self.tokens.get(span).unwrap_or_default() {
            [] => 0..0,
            [only] => only.start..only.end(),
            [first, .., last] => first.start..last.end(),
        }
    }

    pub fn text(&self, span: Range<usize>) -> &'a str {
        &self.sql[self.bytes(span)]
    }

    /// Without comments or layout.
    pub fn plain_text(&self, span: Range<usize>) -> String {
        self.tokens
            .get(span)
            .unwrap_or_default()
            .iter()
            .flat_map(|token| [token.text, " "])
            .collect()
    }

    pub fn has_same_code(&self, other: &Self) -> bool {
        self.tokens
            .iter()
            .map(|token| token.text)
            .eq(other.tokens.iter().map(|token| token.text))
    }

    /// The selects, each after those that it can read.
    pub fn inner_first(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.selects.len()).collect();
        order.sort_by_key(|select| self.selects[*select].span.end);
        order
    }

    /// The selects directly in a group: several if it is a union.
    pub fn selects_in(&self, group: Group) -> &[usize] {
        self.selects_by_group.get(&group).map_or(&[], Vec::as_slice)
    }

    /// The group that holds the select, if the parenthesis at `at` is a subquery's, doubled or not.
    pub fn subquery(&self, at: usize) -> Option<usize> {
        const MAX_DOUBLED: usize = 8;
        let is_doubled = |open: &usize| {
            self.is(*open, &["("]) && self.partner(*open) + (open - at) == self.partner(at)
        };
        (at..at + MAX_DOUBLED)
            .take_while(is_doubled)
            .find(|open| !self.selects_in(Some(*open)).is_empty())
    }

    /// The CTE that `name` means at a position.
    pub fn cte(&self, name: &str, at: usize) -> Option<&Cte> {
        self.ctes_by_name
            .get(name)?
            .iter()
            .rev()
            .map(|cte| &self.ctes[*cte])
            .find(|cte| cte.span.end <= at)
    }

    pub fn cte_around(&self, at: usize) -> Option<&Cte> {
        self.ctes.iter().rev().find(|cte| cte.span.contains(&at))
    }

    pub fn is_about_own_table(&self, select: usize) -> bool {
        self.selects[select].is_about_own_table
    }
}

fn partners(tokens: &[Token]) -> Vec<usize> {
    let (mut partners, mut open): (Vec<usize>, Vec<usize>) =
        ((0..tokens.len()).collect(), Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        let is_field = at > 0 && tokens[at - 1].is_any(&[".", ":"]);
        let opener = match token.text {
            ")" | "]" => {
                while open.pop_if(|opener| tokens[*opener].is("case")).is_some() {}
                open.pop_if(|opener| tokens[*opener].is("(") == token.is(")"))
            }
            _ if token.is("end") && !is_field => open.pop_if(|opener| tokens[*opener].is("case")),
            _ => None,
        };
        if let Some(opener) = opener {
            partners.swap(opener, at);
        } else if token.is_any(&["(", "["]) || (token.is("case") && !is_field) {
            open.push(at);
        }
    }
    partners
}
