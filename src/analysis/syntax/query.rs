//! Builds queries, selects and joins.

use sqlparser::ast;

use super::{
    Alias, Body, Builder, Cte, Distinct, ExprKind, GroupBy, Item, Join, JoinKind, Name, Obstacle,
    Query, Select, Set, SetOperator, Source,
};

impl Builder {
    pub(super) fn query(&mut self, query: &ast::Query) -> Result<Query, Obstacle> {
        let build = |builder: &mut Self| {
            let mut ctes = Vec::new();
            for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
                ctes.push(Cte {
                    alias: builder.alias(&cte.alias),
                    query: builder.query(&cte.query)?,
                });
            }
            let mut body = builder.body(&query.body)?;
            if let Body::Select(select) = &mut body
                && let Distinct::On(_, order) = &mut select.distinct
                && let Some(ast::OrderByKind::Expressions(terms)) =
                    query.order_by.as_ref().map(|order| &order.kind)
            {
                *order = builder.order(terms)?;
            }
            let has_top =
                matches!(&*query.body, ast::SetExpr::Select(select) if select.top.is_some());
            Ok(Query {
                ctes,
                body,
                is_limited: query.limit_clause.is_some() || query.fetch.is_some() || has_top,
            })
        };
        Ok(self.nested(build)?.0)
    }

    fn alias(&mut self, alias: &ast::TableAlias) -> Alias {
        Alias {
            name: self.name(&alias.name),
            columns: alias
                .columns
                .iter()
                .map(|column| self.name(&column.name))
                .collect(),
        }
    }

    fn body(&mut self, body: &ast::SetExpr) -> Result<Body, Obstacle> {
        Ok(match body {
            ast::SetExpr::Select(select) => Body::Select(Box::new(self.select(select)?)),
            ast::SetExpr::Query(query) => Body::Query(Box::new(self.query(query)?)),
            ast::SetExpr::Values(values) => {
                Body::Values(values.rows.first().map_or(0, |row| row.len()))
            }
            ast::SetExpr::SetOperation {
                op, set_quantifier, ..
            } => Body::Set(
                self.nested(|builder| builder.set(body, *op, *set_quantifier))?
                    .0,
            ),
            _ => return Err(Obstacle::Unsupported("a statement that is not a select")),
        })
    }

    /// Takes a chain of the same operator as one set.
    fn set(
        &mut self,
        mut body: &ast::SetExpr,
        operator: ast::SetOperator,
        quantifier: ast::SetQuantifier,
    ) -> Result<Set, Obstacle> {
        use ast::SetQuantifier::{All, AllByName, ByName, DistinctByName};
        let mut branches = Vec::new();
        while let ast::SetExpr::SetOperation {
            left,
            op,
            set_quantifier,
            right,
        } = body
            && (*op, *set_quantifier) == (operator, quantifier)
        {
            branches.push(self.body(right)?);
            body = left;
        }
        branches.push(self.body(body)?);
        branches.reverse();
        Ok(Set {
            operator: match operator {
                ast::SetOperator::Union => SetOperator::Union,
                ast::SetOperator::Intersect => SetOperator::Intersect,
                ast::SetOperator::Except | ast::SetOperator::Minus => SetOperator::Except,
            },
            is_distinct: !matches!(quantifier, All | AllByName),
            is_by_name: matches!(quantifier, ByName | AllByName | DistinctByName),
            branches,
        })
    }

    fn select(&mut self, select: &ast::Select) -> Result<Select, Obstacle> {
        if !select.connect_by.is_empty() {
            return Err(Obstacle::Unsupported("`connect by`"));
        }
        let outer_windows = std::mem::replace(&mut self.named_windows, select.named_window.clone());
        let keyword = select.select_token.0.span;
        self.cover(keyword);
        let mut items = Vec::new();
        for item in &select.projection {
            self.item(item, &mut items)?;
        }
        let mut from = Vec::new();
        for table in &select.from {
            self.joins(table, &mut from)?;
        }
        let built = Select {
            at: self.offset(keyword.start).unwrap_or(0),
            distinct: match &select.distinct {
                None | Some(ast::Distinct::All) => Distinct::No,
                Some(ast::Distinct::Distinct) => Distinct::Rows,
                Some(ast::Distinct::On(keys)) => Distinct::On(self.exprs(keys)?, Vec::new()),
            },
            items,
            from,
            filter: self.optional(select.selection.as_ref())?,
            group_by: match &select.group_by {
                ast::GroupByExpr::All(_) => GroupBy::All,
                ast::GroupByExpr::Expressions(keys, _) => GroupBy::Keys(self.exprs(keys)?),
            },
            having: self.optional(select.having.as_ref())?,
            qualify: self.optional(select.qualify.as_ref())?,
        };
        self.named_windows = outer_windows;
        Ok(built)
    }

    fn item(&mut self, item: &ast::SelectItem, items: &mut Vec<Item>) -> Result<(), Obstacle> {
        use ast::SelectItemQualifiedWildcardKind::ObjectName;
        let (qualifier, options) = match item {
            ast::SelectItem::UnnamedExpr(expr) => {
                let expr = self.expr(expr)?;
                let name = implied_name(&expr.kind);
                items.push(Item::Value { expr, name });
                return Ok(());
            }
            ast::SelectItem::ExprWithAlias { expr, alias } => {
                let expr = self.expr(expr)?;
                let name = Some(self.name(alias));
                items.push(Item::Value { expr, name });
                return Ok(());
            }
            ast::SelectItem::Wildcard(options) => (None, options),
            ast::SelectItem::QualifiedWildcard(ObjectName(name), options) => {
                (self.path(name).pop(), options)
            }
            _ => return Err(Obstacle::Unsupported("an unusual item in a select list")),
        };
        if options.opt_rename.is_some()
            || options.opt_replace.is_some()
            || options.opt_ilike.is_some()
        {
            return Err(Obstacle::Unsupported(
                "`*` with `rename`, `replace` or `ilike`",
            ));
        }
        let excluded = match &options.opt_exclude {
            None => &[],
            Some(ast::ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ast::ExcludeSelectItem::Multiple(names)) => names.as_slice(),
        };
        let excluded = excluded
            .iter()
            .filter_map(|name| self.path(name).pop())
            .collect();
        items.push(Item::Star {
            qualifier,
            excluded,
        });
        Ok(())
    }

    fn path(&mut self, name: &ast::ObjectName) -> Vec<Name> {
        let parts = name.0.iter().filter_map(ast::ObjectNamePart::as_ident);
        parts.map(|part| self.name(part)).collect()
    }

    fn joins(
        &mut self,
        table: &ast::TableWithJoins,
        joins: &mut Vec<Join>,
    ) -> Result<(), Obstacle> {
        use ast::JoinOperator as Operator;
        match &table.relation {
            ast::TableFactor::NestedJoin {
                table_with_joins,
                alias: None,
            } => {
                self.nested(|builder| builder.joins(table_with_joins, joins))?
                    .0
            }
            first => joins.push(self.source(first)?),
        }
        for join in &table.joins {
            let (kind, constraint) = match &join.join_operator {
                Operator::Join(on) | Operator::Inner(on) | Operator::CrossJoin(on) => {
                    (JoinKind::Inner, on)
                }
                Operator::Left(on) | Operator::LeftOuter(on) => (JoinKind::Left, on),
                Operator::Right(on) | Operator::RightOuter(on) => (JoinKind::Right, on),
                Operator::FullOuter(on) => (JoinKind::Full, on),
                _ => return Err(Obstacle::Unsupported("an `asof` join")),
            };
            let mut built = self.source(&join.relation)?;
            built.kind = kind;
            match constraint {
                ast::JoinConstraint::On(on) => built.on = Some(self.expr(on)?),
                ast::JoinConstraint::Using(names) | ast::JoinConstraint::UsingAlias(names, _) => {
                    built.using = names
                        .iter()
                        .filter_map(|name| self.path(name).pop())
                        .collect();
                }
                ast::JoinConstraint::Natural => {
                    return Err(Obstacle::Unsupported("a natural join"));
                }
                ast::JoinConstraint::None => {}
            }
            joins.push(built);
        }
        Ok(())
    }

    fn source(&mut self, factor: &ast::TableFactor) -> Result<Join, Obstacle> {
        use ast::TableFactor as Factor;
        let ((source, alias), span) = self.nested(|builder| {
            Ok(match factor {
                Factor::Table {
                    name,
                    alias,
                    args: None,
                    sample: None,
                    ..
                } => {
                    let (path, span) = builder.nested(|builder| Ok(builder.path(name)))?;
                    (Source::Table(path, span), alias)
                }
                Factor::Table {
                    name,
                    alias,
                    args: Some(ast::TableFunctionArgs { args, .. }),
                    ..
                }
                | Factor::Function {
                    name, alias, args, ..
                } => {
                    let name = builder.function_name(name);
                    (Source::Function(name, builder.arguments(args)?), alias)
                }
                Factor::Derived {
                    subquery, alias, ..
                } => (Source::Query(Box::new(builder.query(subquery)?)), alias),
                Factor::TableFunction { expr, alias } => match builder.expr(expr)?.kind {
                    ExprKind::Call(name, arguments) => (Source::Function(name, arguments), alias),
                    _ => return Err(Obstacle::Unsupported("`table()` of a value")),
                },
                Factor::UNNEST {
                    alias, array_exprs, ..
                } => (
                    Source::Function("unnest".into(), builder.exprs(array_exprs)?),
                    alias,
                ),
                Factor::Pivot { .. } | Factor::Unpivot { .. } => {
                    return Err(Obstacle::Unsupported("`pivot` or `unpivot`"));
                }
                _ => return Err(Obstacle::Unsupported("an unusual item in `from`")),
            })
        })?;
        Ok(Join {
            kind: JoinKind::Inner,
            source,
            alias: alias.as_ref().map(|alias| self.alias(alias)),
            on: None,
            using: Vec::new(),
            at: (!span.is_empty()).then_some(span.start),
        })
    }
}

/// A column keeps its name through a cast.
fn implied_name(kind: &ExprKind) -> Option<Name> {
    match kind {
        ExprKind::Column(_, name) => Some(name.clone()),
        ExprKind::Call(name, arguments) if name.starts_with("::") => {
            implied_name(&arguments.first()?.kind)
        }
        _ => None,
    }
}
