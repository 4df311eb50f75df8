//! Random texts. `PROPTEST_CASES` makes a run longer.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{cases, run};
use crate::diagnostic::Place;
use crate::jinja::blocks;

#[rustfmt::skip]
const PIECES: [&str; 52] = [
    "{{", "}}", "{%", "%}", "{#", "#}", "-", "+", " ", "\n", "\r\n", "\u{a0}", "é", "'", "\"", "\\", "\\U", "(", ")", "[",
    "]", "{", "}", ",", ":", "=", "|", ".", "1", "a", " do ", " if ", " else ", " for ", " in ", " set ", " macro m",
    " test t", " raw ", " endraw ", "{% endif %}", "{% endfor %}", "{% endmacro %}", "{% endtest %}", "{% docs d %}",
    "{% enddocs %}", "{% macro m(", "{% for a in ", "{% if ", "{% break %}", "{{ a", "{% endset %}",
];

/// Each needs the rewriting pass, and prints `1`.
const REWRITTEN: [&str; 7] = [
    "{% do\n1 if 0 %}1",
    "{% if +1\r\n: %}1{% else: %}{% endif %}",
    "{% for a in 1,\n2 if a < 2 %}{{ a }}{% endfor %}",
    "{{ '\\\n1' }}",
    "{{\u{a0}'\\/'\n| length - 1 }}",
    "{% macro m(a: dict[str,\nint] = 1) %}{{ a }}{% endmacro %}{{ m() }}",
    "{# '\n #}{% raw %}1{% endraw %}",
];

/// A known case with a few of its words and symbols swapped for those of others.
fn crossed_case() -> impl Strategy<Value = String> {
    let split = |text: &str| -> Vec<String> {
        let word = regex::Regex::new(r"'[^']*'|\w+|\{[{%]|[%}]\}|(?s).").unwrap();
        word.find_iter(text)
            .map(|found| found.as_str().to_owned())
            .collect()
    };
    let texts: Vec<_> = cases().map(|(text, _)| split(&text)).collect();
    let extremes = [
        "-1",
        "0",
        "(2 ** 126)",
        "(-2 ** 63)",
        "1e308",
        "none",
        "''",
        "'é'",
        "[]",
    ]
    .map(String::from);
    let word = prop_oneof![select(texts.concat()), select(extremes.to_vec())];
    let swaps = prop::collection::vec((any::<prop::sample::Index>(), word), 1..4);
    (select(texts), swaps).prop_map(|(mut words, swaps)| {
        let operands: Vec<_> = (0..words.len())
            .filter(|at| words[*at].ends_with(|c: char| c == '\'' || c.is_alphanumeric()))
            .collect();
        for (place, word) in swaps {
            words[*place.get(&operands)] = word;
        }
        words.concat()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn rewriting_keeps_results_and_line_numbers(parts in prop::collection::vec(select(&REWRITTEN[..]), 1..8)) {
        let text = parts.concat();
        prop_assert_eq!(run("", &text), Ok("1".repeat(parts.len())));
        let error = run("", &format!("{text}{{{{ missing() }}}}")).unwrap_err();
        prop_assert_eq!(error.place.clone(), Some(Place::line("model.sql", text.lines().count())));
    }

    #[test]
    fn any_text_renders_or_fails_at_one_of_its_lines(parts in prop::collection::vec(select(&PIECES[..]), 0..24)) {
        let text = parts.concat();
        if let Err(error) = run("", &text) {
            let line = error.place.as_ref().and_then(|place| place.line);
            prop_assert!(line.is_some_and(|line| line <= text.split('\n').count()), "{error}");
        }
        for block in blocks(&text, &"a.sql".into()).unwrap_or_default() {
            prop_assert!(text.contains(block.text) && block.text.contains(block.body));
        }
    }

    #[test]
    fn odd_values_give_a_result_or_a_placed_error(text in crossed_case()) {
        prop_assert!(run("", &text).err().is_none_or(|error| error.place.is_some()));
    }
}
