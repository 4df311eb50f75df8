//! What can be inferred about an output column from the text of its query.

/// How the names of statistical aggregates start.
const STATISTICS: [&str; 6] = [
    "stddev",
    "var_",
    "covar_",
    "regr_",
    "percentile_",
    "approx_",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// The column's catalog name.
    pub name: String,
    /// The catalog names of the columns that it is computed from.
    pub inputs: Vec<String>,
    /// Its value depends on the current time or on a random number.
    pub is_volatile: bool,
    /// It is a hash or a concatenation, as a surrogate key is.
    pub is_made_like_a_key: bool,
    /// The first aggregate function in it.
    pub aggregate: Option<Aggregate>,
    /// It subtracts or divides by a value, so it may grow as its inputs shrink.
    pub is_inverse: bool,
    /// The catalog names of the functions that it calls.
    pub calls: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aggregate {
    pub function: AggregateFunction,
    /// It is a window function, as a running total is.
    pub is_windowed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggregateFunction {
    /// A sum or a count.
    Total,
    Min,
    Max,
    /// It depends on the rows before, as `row_number` and `lag` do.
    Position,
    Other,
}

impl AggregateFunction {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "sum" | "count" | "count_if" | "approx_count_distinct" => Self::Total,
            "min" => Self::Min,
            "max" => Self::Max,
            "row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist" | "ntile"
            | "lag" | "nth_value" => Self::Position,
            "avg" | "median" | "mode" | "variance" | "corr" | "every" | "listagg" | "bool_or"
            | "bool_and" | "bit_or" | "bit_and" | "min_by" | "max_by" | "first_value" => {
                Self::Other
            }
            name if name.ends_with("_agg") => Self::Other,
            name if STATISTICS.iter().any(|family| name.starts_with(family)) => Self::Other,
            _ => return None,
        })
    }
}
