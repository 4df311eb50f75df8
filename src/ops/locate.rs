//! Finds the line of a model's file that the warehouse complained of.

use crate::diagnostic::Diagnostic;
use crate::project::Node;
use crate::warehouse::QUOTED_LINE;

/// Places an error in a node's file, and on a line if just one holds the SQL that the error quotes.
pub(super) fn locate(node: &Node, error: Diagnostic) -> Diagnostic {
    let mut error = error.at(node.place.clone());
    let line = error
        .notes
        .iter()
        .find_map(|note| line_of(&node.raw_sql, note.strip_prefix(QUOTED_LINE)?));
    if let Some(place) = error.place.as_mut().filter(|place| **place == node.place) {
        place.line = place.line.or(line);
    }
    error
}

fn line_of(template: &str, quoted: &str) -> Option<usize> {
    // What a line has outside its Jinja tags comes through rendering unchanged.
    let matching_length = |line: &str| {
        let outside_tags = line
            .split("{{")
            .flat_map(|part| part.split("{%"))
            .enumerate()
            .map(|(index, part)| {
                if index == 0 {
                    part
                } else {
                    part.split_once("}}")
                        .or(part.split_once("%}"))
                        .map_or("", |(_, rest)| rest)
                }
            });
        let lengths = outside_tags.map(str::trim).map(|text| {
            (quoted.contains(text) || text.contains(quoted.trim_matches('…'))).then_some(text.len())
        });
        lengths.sum::<Option<usize>>().unwrap_or(0)
    };
    let lengths: Vec<_> = template.lines().map(matching_length).collect();
    let longest = *lengths.iter().max().filter(|longest| **longest >= 4)?;
    let mut lines = (1..)
        .zip(&lengths)
        .filter(|(_, length)| **length == longest);
    lines
        .next()
        .filter(|_| lines.next().is_none())
        .map(|(line, _)| line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_found_through_its_jinja_unless_two_fit() {
        let template = "{{ config() }}\nselect\n  totl,\n  id,\n  id,\nfrom {{ ref('a') }} jion b";
        assert_eq!(line_of(template, "totl,"), Some(3));
        assert_eq!(line_of(template, r#"from "shop"."a" jion b"#), Some(6));
        assert_eq!(line_of(template, "id,"), None);
        assert_eq!(line_of(template, "made by a macro"), None);
    }
}
