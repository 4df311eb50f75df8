//! Reads the `dbt.config`, `dbt.ref` and `dbt.source` calls of a Python model, which take literals
//! only.

/// Those calls as Jinja, each on its own line of the file.
pub(super) fn calls_as_jinja(code: &str) -> String {
    let mut jinja = String::new();
    // The brackets that are open in the call being copied.
    let mut depth = 0usize;
    let mut rest = code;
    while let Some(first) = rest.chars().next() {
        let call = ["dbt.config(", "dbt.ref(", "dbt.source("]
            .into_iter()
            .find(|call| depth == 0 && rest.starts_with(call));
        let length = match first {
            '#' => rest.find('\n').unwrap_or(rest.len()),
            '"' | '\'' => string_length(rest),
            _ => call.map_or(first.len_utf8(), str::len),
        };
        let (piece, after) = rest.split_at(length);
        rest = after;
        if call.is_some() {
            jinja.push_str("{{ ");
            jinja.push_str(piece.trim_start_matches("dbt."));
            depth = 1;
        } else if depth == 0 || first == '#' {
            jinja.extend(piece.matches('\n'));
        } else {
            jinja.push_str(piece);
            depth = depth + usize::from(first == '(') - usize::from(first == ')');
            if depth == 0 {
                jinja.push_str(" }}");
            }
        }
    }
    jinja
}

fn string_length(text: &str) -> usize {
    let quote = ["\"\"\"", "'''", "\"", "'"]
        .into_iter()
        .find(|quote| text.starts_with(quote))
        .unwrap_or_default();
    let mut characters = text.char_indices().skip(quote.len());
    while let Some((at, c)) = characters.next() {
        if c == '\\' {
            characters.next();
        } else if text[at..].starts_with(quote) {
            return at + quote.len();
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    #[test]
    fn calls_keep_their_lines_and_lookalikes_are_skipped() {
        let code = "'''dbt.ref('no')\n'''\ndbt.config(a=(1,), # it's\n b=')')\nx = dbt.ref(\"m\").df() # dbt.ref('no')";
        assert_eq!(
            super::calls_as_jinja(code),
            "\n\n{{ config(a=(1,), \n b=')') }}\n{{ ref(\"m\") }}"
        );
    }
}
