//! What can be inferred about an output column from the text of its query.

#[derive(Clone, Debug, PartialEq, Eq)]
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
    Other,
}

impl AggregateFunction {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "sum" | "count" | "count_if" | "approx_count_distinct" => Self::Total,
            "min" => Self::Min,
            "max" => Self::Max,
            "avg" | "median" | "mode" | "stddev" | "variance" | "percentile_cont"
            | "percentile_disc" | "array_agg" | "string_agg" | "listagg" | "json_agg"
            | "jsonb_agg" | "jsonb_object_agg" | "object_agg" | "bool_or" | "bool_and"
            | "boolor_agg" | "booland_agg" | "min_by" | "max_by" | "first_value" => Self::Other,
            _ => return None,
        })
    }
}
