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
}
