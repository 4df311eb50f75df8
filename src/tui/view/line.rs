//! A line of styled text. Everything drawn is built here, where secrets are scrubbed and control
//! characters replaced.

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::secret::scrub;
use crate::tui::theme::Role;
use crate::words::printable;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    spans: Vec<(Role, String)>,
    /// A style for the whole row, such as the selection's.
    pub band: Option<Role>,
}

pub fn line(role: Role, text: impl AsRef<str>) -> Line {
    Line::default().then(role, text)
}

pub fn plain(text: impl AsRef<str>) -> Line {
    line(Role::Text, text)
}

pub fn muted(text: impl AsRef<str>) -> Line {
    line(Role::Muted, text)
}

/// A sentence in which backticks set code apart.
pub fn sentence(text: impl AsRef<str>) -> Line {
    let text = scrub(text.as_ref());
    if text.matches('`').count() % 2 == 1 {
        return plain(text);
    }
    text.split('`')
        .zip([Role::Text, Role::String].into_iter().cycle())
        .fold(Line::default(), |all, (part, role)| all.then(role, part))
}

pub fn spaces(count: usize) -> Line {
    Line {
        spans: vec![(Role::Text, " ".repeat(count))],
        band: None,
    }
}

/// Starts each line of a list, and marks the one under the cursor.
pub fn pointer(is_current: bool) -> Line {
    if is_current {
        line(Role::Key, "▸ ").banded(Some(Role::Selection))
    } else {
        spaces(2)
    }
}

impl Line {
    pub fn then(mut self, role: Role, text: impl AsRef<str>) -> Self {
        let text = scrub(text.as_ref());
        if !text.is_empty() {
            self.spans.push((
                role,
                printable(&text).replace('\t', "    ").replace('\n', " "),
            ));
        }
        self
    }

    pub fn and(mut self, other: Self) -> Self {
        self.spans.extend(other.spans);
        Self {
            band: self.band.or(other.band),
            ..self
        }
    }

    pub fn banded(self, band: Option<Role>) -> Self {
        Self { band, ..self }
    }

    pub fn joined(parts: impl IntoIterator<Item = Self>, separator: &str) -> Self {
        let parts = parts.into_iter().filter(|part| !part.spans.is_empty());
        parts
            .reduce(|all, part| all.then(Role::Muted, separator).and(part))
            .unwrap_or_default()
    }

    pub fn spans(&self) -> impl Iterator<Item = (Role, &str)> {
        self.spans.iter().map(|(role, text)| (*role, text.as_str()))
    }

    pub fn text(&self) -> String {
        self.spans().map(|(_, text)| text).collect()
    }

    pub fn width(&self) -> usize {
        self.spans().map(|(_, text)| text.width()).sum()
    }

    fn cells(&self) -> impl Iterator<Item = (Role, &str)> {
        self.spans()
            .flat_map(|(role, text)| text.graphemes(true).map(move |cell| (role, cell)))
    }

    fn of_cells<'a>(cells: impl IntoIterator<Item = (Role, &'a str)>, band: Option<Role>) -> Self {
        let mut spans: Vec<(Role, String)> = Vec::new();
        for (role, cell) in cells {
            match spans.last_mut() {
                Some((last, text)) if *last == role => text.push_str(cell),
                _ => spans.push((role, cell.to_owned())),
            }
        }
        Self { spans, band }
    }

    /// No wider than `width`, with `…` where it is cut.
    pub fn cut(self, width: usize) -> Self {
        if self.width() <= width {
            return self;
        }
        let mut used = 0;
        let kept = self.cells().take_while(|(_, cell)| {
            used += cell.width();
            used < width
        });
        Self::of_cells(kept, self.band).then(Role::Muted, if width > 0 { "…" } else { "" })
    }

    /// Exactly `width` wide.
    pub fn left(self, width: usize) -> Self {
        let cut = self.cut(width);
        let gap = width.saturating_sub(cut.width());
        cut.and(spaces(gap))
    }

    pub fn right(self, width: usize) -> Self {
        let cut = self.cut(width);
        spaces(width.saturating_sub(cut.width())).and(cut)
    }

    /// With `end` at the right edge, if both fit.
    pub fn beside(self, end: Self, width: usize) -> Self {
        match width.checked_sub(self.width() + end.width() + 2) {
            Some(gap) => self.and(spaces(gap + 2)).and(end),
            None => self,
        }
    }

    /// Broken at spaces where it can be. The later lines are indented by `hang`.
    pub fn wrap(self, width: usize, hang: usize) -> Vec<Self> {
        if self.width() <= width {
            return vec![self];
        }
        let hang = hang.min(width / 2);
        let cells: Vec<_> = self.cells().collect();
        let mut lines = Vec::new();
        let mut rest = cells.as_slice();
        while !rest.is_empty() {
            let indent = if lines.is_empty() { 0 } else { hang };
            let mut used = indent;
            let fits = rest.iter().take_while(|(_, cell)| {
                used += cell.width();
                used <= width
            });
            let most = fits.count().max(1);
            let space = rest
                .iter()
                .take(most + 1)
                .rposition(|(_, cell)| *cell == " ");
            let end = space
                .filter(|&at| most < rest.len() && at + indent > hang.max(width / 3))
                .unwrap_or(most);
            lines.push(spaces(indent).and(Self::of_cells(rest[..end].iter().copied(), self.band)));
            rest = &rest[end
                + rest[end..]
                    .iter()
                    .take_while(|(_, cell)| *cell == " ")
                    .count()..];
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn wide_and_combining_characters_line_up() {
        assert_eq!(plain("注文e\u{301}").left(7).text(), "注文e\u{301}  ");
        assert_eq!(plain("注文注文").left(6).text(), "注文… ");
        assert_eq!(
            plain("a\x1b]52;c\x07\nb").text(),
            "a\u{fffd}]52;c\u{fffd} b"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() })]
        #[test]
        fn wrapping_loses_only_spaces(text in "[ab 注é]{0,80}", width in 4_usize..30, hang in 0_usize..40) {
            let lines = plain(&text).wrap(width, hang);
            prop_assert!(lines.iter().all(|line| line.width() <= width));
            prop_assert_eq!(lines.iter().map(Line::text).collect::<String>().replace(' ', ""), text.replace(' ', ""));
        }
    }
}
