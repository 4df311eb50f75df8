//! Permission to go past a guard, which is given for named models.

/// Which models an `--allow-…` flag covers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Allowance {
    #[default]
    Nobody,
    Only(Vec<String>),
    Everybody,
}

impl Allowance {
    pub fn covers(&self, model: &str) -> bool {
        match self {
            Self::Nobody => false,
            Self::Only(models) => models.iter().any(|name| name == model),
            Self::Everybody => true,
        }
    }
}
