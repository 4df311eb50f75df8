//! Themes: a style for each role, from the built-in files or the user's.

use std::path::Path;

use indexmap::IndexMap;
use itertools::Itertools;
use ratatui::style::{Color, Modifier, Style};
use serde::Deserialize;
use strum::VariantNames;
use toml::Spanned;

use super::toml_file::TomlFile;
use crate::diagnostic::{Diagnostic, Result};

/// What a piece of text means. Views name roles, and never colours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Text,
    Strong,
    Muted,
    Border,
    Heading,
    Accent,
    Key,
    Good,
    Warning,
    Bad,
    Selection,
    Highlight,
    Target,
    Production,
    Chart,
    Keyword,
    String,
    Number,
    Comment,
    Jinja,
}

/// The names by which a theme's file sets the roles, in the order of `Role`.
pub const ROLES: &[&str] = Role::VARIANTS;

const DEFAULT: &str = "terminal";
const BUILT_IN: [(&str, &str); 4] = [
    (DEFAULT, include_str!("../../themes/terminal.toml")),
    ("dark", include_str!("../../themes/dark.toml")),
    ("light", include_str!("../../themes/light.toml")),
    (
        "high-contrast",
        include_str!("../../themes/high-contrast.toml"),
    ),
];

const MODIFIERS: [(&str, Modifier); 5] = [
    ("bold", Modifier::BOLD),
    ("dim", Modifier::DIM),
    ("italic", Modifier::ITALIC),
    ("underlined", Modifier::UNDERLINED),
    ("reversed", Modifier::REVERSED),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Theme([Style; ROLES.len()]);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(rename = "version")]
    _version: i64,
    #[serde(default)]
    roles: IndexMap<String, Spanned<String>>,
}

impl Theme {
    pub fn style(&self, role: Role) -> Style {
        self.0[role as usize]
    }

    /// This theme with the roles that a file sets.
    fn overlaid(mut self, file: &TomlFile) -> Result<Self> {
        for (role, text) in file.parse::<Written>()?.roles {
            let error = |message| file.error(text.span(), message);
            let at = ROLES
                .iter()
                .position(|known| *known == role)
                .ok_or_else(|| {
                    error(format!("there is no role `{role}`"))
                        .hint(format!("the roles are {}", ROLES.join(", ")))
                        .suggest(&role, ROLES.iter().copied())
                })?;
            self.0[at] = parse_style(text.get_ref()).map_err(|message| {
                error(message).hint(r##"write it like "bold red", "252 on 234" or "#ffaa00""##)
            })?;
        }
        Ok(self)
    }
}

fn parse_style(text: &str) -> Result<Style, String> {
    let colour = |word: &str| match word {
        "default" => Ok(Color::Reset),
        _ => word
            .parse::<Color>()
            .map_err(|_| format!("`{word}` is not a colour or a style")),
    };
    let text = text.to_lowercase();
    let mut style = Style::new();
    let mut words = text.split_whitespace();
    while let Some(word) = words.next() {
        style = match MODIFIERS.iter().find(|(name, _)| *name == word) {
            Some((_, modifier)) => style.add_modifier(*modifier),
            None if word == "on" => {
                style.bg(colour(words.next().ok_or("`on` needs a colour after it")?)?)
            }
            None if style.fg.is_some() => {
                return Err(format!("`{word}` follows another colour, without `on`"));
            }
            None => style.fg(colour(word)?),
        };
    }
    Ok(style)
}

/// Every theme by name, and the one in use.
#[derive(Clone, Debug)]
pub struct Themes {
    all: IndexMap<String, Theme>,
    current: usize,
}

impl Themes {
    /// Loads the built-in themes and the user's. A user's theme extends the built-in one of the
    /// same name, or else the default. A broken file is skipped and reported in `problems`.
    pub fn load(folder: Option<&Path>, problems: &mut Vec<Diagnostic>) -> Self {
        let mut all = IndexMap::<String, Theme>::new();
        let mut add = |name: &str, file: Result<TomlFile>| {
            let base = all
                .get(name)
                .or(all.get(DEFAULT))
                .cloned()
                .unwrap_or_default();
            match file.and_then(|file| base.overlaid(&file)) {
                Ok(theme) => drop(all.insert(name.to_owned(), theme)),
                Err(problem) => problems.push(problem),
            }
        };
        for (name, text) in BUILT_IN {
            add(
                name,
                Ok(TomlFile {
                    name: name.into(),
                    text: text.into(),
                }),
            );
        }
        let files = folder
            .and_then(|folder| folder.join("themes").read_dir().ok())
            .into_iter()
            .flatten()
            .flatten();
        let mut paths: Vec<_> = files.map(|file| file.path()).collect();
        paths.sort();
        for path in paths.iter().filter(|path| {
            path.extension()
                .is_some_and(|end| end.eq_ignore_ascii_case("toml"))
        }) {
            let name = path
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase();
            if !name.starts_with('.') {
                add(&name, TomlFile::read(path));
            }
        }
        Self { all, current: 0 }
    }

    pub fn choose(&mut self, name: &str) -> Result<()> {
        self.current = self
            .all
            .get_index_of(&name.trim().to_lowercase())
            .ok_or_else(|| {
                Diagnostic::usage(format!("there is no theme `{name}`"))
                    .hint(format!("choose one of {}", self.names().join(", ")))
            })?;
        Ok(())
    }

    /// For `NO_COLOR`. The default theme also uses bold and reverse video, so it stays readable
    /// without colour.
    pub fn remove_colour(&mut self) {
        let plain = |style: Style| Style {
            fg: None,
            bg: None,
            ..style
        };
        let theme = Theme(
            self.all
                .get(DEFAULT)
                .cloned()
                .unwrap_or_default()
                .0
                .map(plain),
        );
        self.all = IndexMap::from([("no colour".to_owned(), theme)]);
        self.current = 0;
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.keys().map(String::as_str)
    }

    pub fn current(&self) -> (&str, &Theme) {
        let (name, theme) = self
            .all
            .get_index(self.current)
            .expect("the built-in themes are valid");
        (name, theme)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_files(files: &[(&str, &str)]) -> (Themes, Vec<Diagnostic>) {
        let folder = tempfile::tempdir().unwrap();
        let mut problems = Vec::new();
        std::fs::create_dir(folder.path().join("themes")).unwrap();
        for (name, text) in files.iter() {
            std::fs::write(folder.path().join("themes").join(name), text).unwrap()
        }
        (Themes::load(Some(folder.path()), &mut problems), problems)
    }

    #[test]
    fn each_built_in_theme_sets_every_role() {
        for (name, text) in BUILT_IN {
            let written: Written = TomlFile {
                name: name.into(),
                text: text.into(),
            }
            .parse()
            .unwrap();
            assert_eq!(written.roles.len(), ROLES.len(), "{name}");
        }
        assert_eq!(with_files(&[]).1, []);
    }

    #[test]
    fn a_file_changes_only_the_roles_that_it_names() {
        let (mut themes, _) = with_files(&[(
            "Dark.TOML",
            "\u{feff}version = 1\r\n[roles]\r\nbad = 'Bold #FF0000 on 17'\r\n",
        )]);
        themes.choose("dark").unwrap();
        let theme = themes.current().1;
        assert_eq!(
            theme.style(Role::Bad),
            Style::new()
                .bold()
                .fg(Color::Rgb(255, 0, 0))
                .bg(Color::Indexed(17))
        );
        assert_eq!(theme.style(Role::Jinja).fg, Some(Color::Indexed(180)));
    }

    #[test]
    fn a_broken_file_names_its_line_and_leaves_the_built_in_theme() {
        for line in [
            "bad = 'rde'",
            "bda = 'red'",
            "bad = 'red on'",
            "bad = 'red blue'",
            "bad = '#ééé'",
            "bad = 7",
            "bad",
        ] {
            let (themes, problems) = with_files(&[(
                "dark.toml",
                &format!("version = 1\n[roles]\ngood = 'red'\n{line}"),
            )]);
            assert_eq!(problems[0].place.as_ref().unwrap().line, Some(4), "{line}");
            assert_eq!(themes.all, with_files(&[]).0.all);
        }
    }

    #[test]
    fn no_colour_leaves_the_cursor_visible() {
        let (mut themes, _) = with_files(&[]);
        themes.choose("dark").unwrap();
        themes.remove_colour();
        assert!(
            themes
                .current()
                .1
                .0
                .iter()
                .all(|style| style.fg.is_none() && style.bg.is_none())
        );
        assert_eq!(
            themes.current().1.style(Role::Selection),
            Style::new().reversed()
        );
    }
}
