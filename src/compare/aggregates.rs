//! Tells when a changed aggregate may only show that its source has purged rows.

use jiff::Timestamp;

use super::comparison::{Comparison, Hold};
use crate::diagnostic::Result;
use crate::plan::hash::comparable;
use crate::plan::layout::MappedColumn;
use crate::plan::{all, joined};
use crate::probe::timeline::{Between, TimeColumn};
use crate::sql::{Aggregate, AggregateFunction};
use crate::warehouse::ValueKind;

/// A model's aggregates, and what is known of the rows that they were made from.
#[derive(Clone, Debug, Default)]
pub struct Aggregates {
    /// By their catalog names.
    pub columns: Vec<(String, Aggregate)>,
    /// The part of the key that limits each aggregate to a period.
    pub period: Option<TimeColumn>,
    /// The inputs are incremental models, which keep their rows.
    pub inputs_keep_history: bool,
    /// The select was rendered for the rows from this time on, so it lacks older ones anyway.
    pub since: Option<Timestamp>,
}

/// The two rows of a key, within a window that holds both.
struct Pair<'a> {
    comparison: &'a Comparison,
    window: &'a str,
}

impl Aggregates {
    /// The condition that updating a key's row could lose what was aggregated from purged rows.
    /// `window` holds the stored and the new row of one key, told apart by `_hw_is_stored`.
    ///
    /// A purge takes the oldest rows, so it can only cut into the select's first period, or into
    /// aggregates that span periods. There a value must not shrink. If the table reaches further
    /// back than the select, the purge is certain, and the value must not change at all.
    pub(super) fn at_risk(
        &self,
        comparison: &Comparison,
        fresh: &str,
        window: &str,
        hold: &mut Hold,
    ) -> Result<Option<String>> {
        let columns: Vec<_> = comparison
            .compared()
            .filter_map(|mapped| {
                let found = self
                    .columns
                    .iter()
                    .find(|(name, _)| *name == mapped.column.name)?;
                Some((mapped, found.1))
            })
            .collect();
        if columns.is_empty() {
            return Ok(None);
        }
        let totals: Vec<_> = columns
            .iter()
            .filter(|(mapped, aggregate)| {
                aggregate.function == AggregateFunction::Total && is_number(mapped)
            })
            .map(|(mapped, _)| *mapped)
            .collect();
        let is_running = columns.iter().any(|(_, aggregate)| aggregate.is_windowed);
        let time = match &self.period {
            None if is_running => comparison.time.as_ref(),
            period => period.as_ref(),
        };
        let reach = time
            .map(|time| hold("reach", self.reach_query(comparison, fresh, time, &totals)))
            .transpose()?;

        let pair = Pair { comparison, window };
        let risks = columns.iter().map(|(mapped, aggregate)| {
            let mut signs = Vec::new();
            let mut conditions = vec![pair.differs(mapped)];
            if !self.inputs_keep_history {
                signs.push(pair.shrinks(mapped, aggregate.function, &totals));
            }
            if let Some(reach) = &reach {
                if self.period.is_some() || aggregate.is_windowed {
                    signs.push(format!("(select max(is_purged) from {reach}) = 1"));
                }
                if let (Some(period), false) = (&self.period, aggregate.is_windowed) {
                    let first = format!("(select max(first_time) from {reach})");
                    conditions.push(format!("coalesce({} <= {first}, true)", period.sql()));
                }
            }
            conditions.push(any(signs));
            format!("({})", all(conditions))
        });
        Ok(Some(any(risks.collect())))
    }

    /// The select's first time, and whether the table has older rows. Rows whose totals are all 0
    /// do not count, since a join to a calendar gives those for purged periods too.
    ///
    /// ```sql
    /// select first_time, case when first_stored < first_time then 1 else 0 end as is_purged
    /// from (select min(day) as first_time from (…) where n <> 0) cross join (…)
    /// ```
    fn reach_query(
        &self,
        comparison: &Comparison,
        fresh: &str,
        time: &TimeColumn,
        totals: &[&MappedColumn],
    ) -> String {
        let mut conditions = vec![time.within(Between {
            from: self.since,
            to: None,
        })];
        if !totals.is_empty() {
            let is_set = |mapped| format!("{} <> '0'", comparison.layout.name(mapped));
            conditions.push(any(totals.iter().copied().map(is_set).collect()));
        }
        let first = |rows: &str, name: &str| {
            let conditions = all(&conditions);
            format!(
                "(select min({}) as {name} from {rows} as t where {conditions})",
                time.sql()
            )
        };
        format!(
            "select first_time,\n  \
             case when coalesce(first_stored < first_time, true) then 1 else 0 end as is_purged\n\
             from {} as f cross join {} as s",
            first(fresh, "first_time"),
            first(&comparison.stored(), "first_stored"),
        )
    }
}

impl Pair<'_> {
    fn differs(&self, mapped: &MappedColumn) -> String {
        let dialect = self.comparison.dialect();
        let value = comparable(
            &self.comparison.layout.name(mapped),
            &mapped.column,
            dialect,
        );
        let hash = dialect.compare_sql().summable_hash(&format!("({value})"));
        format!(
            "sum((2 * _hw_is_stored - 1) * {hash}) over {} <> 0",
            self.window
        )
    }

    /// The stored and the new value.
    fn values(&self, mapped: &MappedColumn) -> [String; 2] {
        let name = self.comparison.layout.name(mapped);
        let window = self.window;
        [1, 0].map(|side| {
            format!("max(case when _hw_is_stored = {side} then {name} end) over {window}")
        })
    }

    /// Whether the value moved as it would with fewer rows. An average or a list can move either
    /// way, so it is trusted only beside a total that grew.
    fn shrinks(
        &self,
        mapped: &MappedColumn,
        function: AggregateFunction,
        totals: &[&MappedColumn],
    ) -> String {
        let kind = mapped.column.kind;
        let is_ordered = is_number(mapped) || kind.is_instant() || kind == ValueKind::Text;
        let operator = match function {
            AggregateFunction::Total if is_number(mapped) => "<",
            AggregateFunction::Max if is_ordered => "<",
            AggregateFunction::Min if is_ordered => ">",
            _ => {
                let grew = totals.iter().map(|total| {
                    let [old, new] = self.values(total);
                    format!("{new} > {old}")
                });
                return format!("not coalesce({}, false)", any(grew.collect()));
            }
        };
        let [old, new] = self.values(mapped);
        format!("coalesce({new} {operator} {old}, {old} is not null)")
    }
}

fn is_number(mapped: &MappedColumn) -> bool {
    matches!(
        mapped.column.kind,
        ValueKind::Integer | ValueKind::Decimal | ValueKind::Float
    )
}

/// Any of the conditions, or `false` for none.
pub(super) fn any(conditions: Vec<String>) -> String {
    if conditions.is_empty() {
        return "false".into();
    }
    format!("({})", joined(conditions, " or "))
}
