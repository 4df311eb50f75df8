//! What a query's text says of a column that one of its selects makes.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// This and `inputs` are catalog names.
    pub name: String,
    pub inputs: Vec<String>,
    /// It is made from the clock or from chance.
    pub is_volatile: bool,
    /// It is hashed, or glued together from parts.
    pub is_made_like_a_key: bool,
}
