//! Finds where a piece of rendered SQL stands in the file that it was rendered from.
//!
//! Jinja copies text as it is, so the place is the one whose surroundings agree for longest.

/// How far the surroundings are compared, each way.
const MAX_CONTEXT: usize = 400;
/// Less agreement than this is chance.
const MIN_AGREEMENT: usize = 12;

/// The byte of `source` that gave the byte `at` of `rendered`. `None` if a macro or another file
/// gave it.
pub fn in_source(source: &str, rendered: &str, at: usize) -> Option<usize> {
    let rest = rendered.get(at..)?;
    let word_length = rest
        .find(|c: char| !c.is_alphanumeric() && c != '_')
        .unwrap_or(rest.len());
    let word = &rest[..word_length.max(rest.chars().next()?.len_utf8())];
    let agreement = |text: &str, start: usize| {
        let (before, after) = text.as_bytes().split_at(start);
        let (rendered_before, rendered_after) = rendered.as_bytes().split_at(at);
        let ahead = after.iter().zip(rendered_after);
        let behind = before.iter().rev().zip(rendered_before.iter().rev());
        (common_length(behind), common_length(ahead))
    };
    let score = |start: usize| {
        let (behind, ahead) = agreement(source, start);
        behind + ahead
    };
    let starts: Vec<_> = source.match_indices(word).map(|(start, _)| start).collect();
    let best = starts.iter().map(|start| score(*start)).max()?;
    let tied: Vec<_> = starts
        .into_iter()
        .filter(|start| score(*start) == best)
        .collect();
    if best < MIN_AGREEMENT {
        return None;
    }
    // The same text in several places comes out in the same order.
    let (behind, ahead) = agreement(source, tied[0]);
    let is_alike = |(start, _): &(usize, &str)| {
        let (own_behind, own_ahead) = agreement(rendered, *start);
        own_behind >= behind && own_ahead >= ahead
    };
    let earlier = rendered[..at].match_indices(word).filter(is_alike).count();
    tied.get(earlier).or(tied.last()).copied()
}

/// The line, counted from 1, that holds a byte.
pub fn line_of(source: &str, at: usize) -> usize {
    1 + source
        .bytes()
        .take(at)
        .filter(|byte| *byte == b'\n')
        .count()
}

fn common_length<'a>(pairs: impl Iterator<Item = (&'a u8, &'a u8)>) -> usize {
    pairs.take(MAX_CONTEXT).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_text_is_told_apart_by_its_order() {
        let filter = "where at > (select max(at) from ";
        let source = format!(
            "a {{% if x %}} {filter}{{{{ this }}}})\nb {{% if x %}} {filter}{{{{ this }}}})"
        );
        let rendered = format!("a  {filter}m)\nb  {filter}m)");
        let lines = rendered
            .match_indices("max")
            .map(|(at, _)| line_of(&source, in_source(&source, &rendered, at).unwrap()));
        assert_eq!(lines.collect::<Vec<_>>(), [1, 2]);
        assert_eq!(
            in_source(
                "select max(n) {{ filter() }}",
                &rendered,
                rendered.find("max").unwrap()
            ),
            None
        );
    }
}
