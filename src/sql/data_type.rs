//! Column types, as far as needed to tell which of two holds more.

use super::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataType {
    /// With its maximum length, if it has one.
    Text(Option<u32>),
    /// With the number of decimal digits in its largest value.
    Integer(u32),
    /// With precision and scale, if it has them.
    Numeric(Option<(u32, u32)>),
    /// With the number of decimal digits that it represents exactly.
    Float(u32),
    Date,
    Timestamp {
        zoned: bool,
        precision: u32,
    },
    Other,
}

impl DataType {
    /// Reads a type as the catalog prints it.
    pub fn parse(printed: &str) -> Self {
        let printed = printed.to_ascii_lowercase();
        let printed = printed.split(" collate ").next().unwrap_or_default();
        let arguments: Vec<u32> = printed
            .split(['(', ',', ')'])
            .filter_map(|part| part.trim().parse().ok())
            .collect();
        let first = arguments.first().copied();
        let timestamp = |zoned| Self::Timestamp {
            zoned,
            precision: first.unwrap_or(6),
        };
        match without_arguments(printed).as_str() {
            "text" | "character varying" | "varchar" | "character" | "bpchar" => Self::Text(first),
            "smallint" => Self::Integer(5),
            "integer" => Self::Integer(10),
            "bigint" => Self::Integer(19),
            "numeric" | "number" => {
                Self::Numeric(first.map(|digits| (digits, arguments.get(1).copied().unwrap_or(0))))
            }
            "real" => Self::Float(6),
            "double precision" | "float" => Self::Float(15),
            "date" => Self::Date,
            "timestamp without time zone" | "timestamp_ntz" => timestamp(false),
            "timestamp with time zone" | "timestamp_tz" | "timestamp_ltz" => timestamp(true),
            _ => Self::Other,
        }
    }

    /// Whether every value of `other` can be stored in this type without being cut or rounded.
    pub fn holds(self, other: Self) -> bool {
        use DataType::*;
        match (self, other) {
            (Text(None), _)
            | (Numeric(None), Integer(_) | Numeric(_))
            | (Timestamp { .. } | Date, Date) => true,
            (Text(Some(limit)), Text(Some(needed))) => limit >= needed,
            (Integer(digits), Integer(needed))
            | (Float(digits), Float(needed) | Integer(needed)) => digits >= needed,
            (Float(digits), Numeric(Some((needed, _)))) => digits >= needed,
            (Integer(digits), Numeric(Some((needed, 0)))) => digits > needed,
            (Numeric(Some(_)), _) => match (self.digits(), other.digits()) {
                (Some((whole, scale)), Some((needed, needed_scale))) => {
                    whole >= needed && scale >= needed_scale
                }
                _ => false,
            },
            (
                Timestamp { zoned, precision },
                Timestamp {
                    zoned: needs_zone,
                    precision: needed,
                },
            ) => precision >= needed && (zoned || !needs_zone),
            _ => false,
        }
    }

    /// An exact type that holds the values of two exact ones.
    pub fn common_numeric(self, other: Self, dialect: Dialect) -> Option<String> {
        let (whole, scale) = self.digits()?;
        let (other_whole, other_scale) = other.digits()?;
        let scale = scale.max(other_scale);
        let precision = whole.max(other_whole) + scale;
        // Capping is safe: a value that does not fit is then an error, and is not rounded.
        let limit = dialect.capabilities().max_numeric_precision;
        let precision = limit.map_or(precision, |limit| precision.min(limit));
        Some(format!("numeric({precision},{scale})"))
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer(_) | Self::Numeric(_) | Self::Float(_))
    }

    /// The digits before and after the point.
    fn digits(self) -> Option<(u32, u32)> {
        match self {
            Self::Integer(digits) => Some((digits, 0)),
            Self::Numeric(Some((precision, scale))) => {
                Some((precision.saturating_sub(scale), scale))
            }
            _ => None,
        }
    }
}

/// `numeric(9,2)[]` as `numeric[]`.
pub fn without_arguments(printed: &str) -> String {
    match printed
        .split_once('(')
        .and_then(|(head, rest)| Some((head, rest.split_once(')')?.1)))
    {
        Some((head, tail)) => format!("{head}{tail}"),
        None => printed.to_owned(),
    }
}

/// The type to cast a value to before it is stored in a column of type `printed`. Length limits are
/// dropped, because a cast silently truncates a long string where an insert would fail.
pub fn cast_target(printed: &str) -> String {
    let brackets = if printed.ends_with("[]") { "[]" } else { "" };
    let element = printed.trim_end_matches("[]");
    match DataType::parse(element) {
        DataType::Text(_) => format!("text{brackets}"),
        _ if matches!(without_arguments(element).as_str(), "bit" | "bit varying") => {
            format!("bit varying{brackets}")
        }
        _ => printed.to_owned(),
    }
}

/// Whether a type is one of `Capabilities::spatial_types`.
pub fn is_shape(printed: &str, dialect: Dialect) -> bool {
    let spatial_types = dialect.capabilities().spatial_types;
    spatial_types
        .iter()
        .any(|name| printed.eq_ignore_ascii_case(name))
}

/// SQL that converts `value` to the given type.
pub fn cast(value: &str, data_type: &str, dialect: Dialect) -> String {
    if is_shape(data_type, dialect) {
        format!("to_{}({value})", data_type.to_ascii_lowercase())
    } else {
        format!("cast({value} as {data_type})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wider_types_hold_narrower_ones_and_not_the_reverse() {
        for (wide, narrow) in [
            ("text", "character varying(5)"),
            ("VARCHAR(20) COLLATE 'en-ci'", "VARCHAR(4)"),
            ("text", "integer"),
            ("bigint", "integer"),
            ("numeric(9,2)", "numeric(4,2)"),
            ("NUMBER(38,2)", "NUMBER(10,0)"),
            ("numeric", "bigint"),
            ("double precision", "integer"),
            ("timestamp without time zone", "date"),
            ("timestamp with time zone", "timestamp(3) without time zone"),
        ] {
            assert!(
                DataType::parse(wide).holds(DataType::parse(narrow)),
                "{wide} holds {narrow}"
            );
            assert!(
                !DataType::parse(narrow).holds(DataType::parse(wide)),
                "{narrow} does not hold {wide}"
            );
        }
    }

    #[test]
    fn casts_never_cut_text() {
        assert_eq!(cast_target("character varying(3)[]"), "text[]");
        assert_eq!(cast_target("numeric(9,2)"), "numeric(9,2)");
        assert_eq!(
            ["bit(3)", "bit varying(5)[]", "bitcoin_address"].map(cast_target),
            ["bit varying", "bit varying[]", "bitcoin_address"]
        );
    }
}
