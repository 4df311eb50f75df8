//! A key, as the settings name it and the footer shows it.

use std::fmt;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

/// Only what every terminal can send: a character or a named key, and Ctrl with a letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub code: KeyCode,
    pub ctrl: bool,
}

const NAMES: [(&str, KeyCode); 15] = [
    ("enter", KeyCode::Enter),
    ("esc", KeyCode::Esc),
    ("space", KeyCode::Char(' ')),
    ("tab", KeyCode::Tab),
    ("shift-tab", KeyCode::BackTab),
    ("backspace", KeyCode::Backspace),
    ("delete", KeyCode::Delete),
    ("up", KeyCode::Up),
    ("down", KeyCode::Down),
    ("left", KeyCode::Left),
    ("right", KeyCode::Right),
    ("home", KeyCode::Home),
    ("end", KeyCode::End),
    ("pgup", KeyCode::PageUp),
    ("pgdn", KeyCode::PageDown),
];

impl Key {
    pub fn plain(code: KeyCode) -> Self {
        Self { code, ctrl: false }
    }

    /// `None` for Alt, which a terminal cannot tell from Esc and the key.
    pub fn of(event: KeyEvent) -> Option<Self> {
        let ctrl = event.modifiers.contains(KeyModifiers::CONTROL)
            && matches!(event.code, KeyCode::Char(_));
        (!event.modifiers.contains(KeyModifiers::ALT)).then_some(Self {
            code: event.code,
            ctrl,
        })
    }

    /// `x`, `X`, `ctrl-x`, `f5`, `enter`.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(character) = text.parse::<char>() {
            return (!character.is_control()).then(|| Self::plain(KeyCode::Char(character)));
        }
        let text = text.to_lowercase();
        if let Some(letter) = text.strip_prefix("ctrl-").or(text.strip_prefix("ctrl+")) {
            // Terminals send these four as Backspace, Tab and Enter.
            let letter = letter
                .parse::<char>()
                .ok()
                .filter(|c| c.is_ascii_lowercase() && !"hijm".contains(*c))?;
            return Some(Self {
                code: KeyCode::Char(letter),
                ctrl: true,
            });
        }
        let function = text
            .strip_prefix('f')
            .and_then(|number| number.parse().ok())
            .filter(|n| (1..=12).contains(n));
        let named = NAMES
            .iter()
            .find(|(name, _)| *name == text)
            .map(|(_, code)| *code);
        function.map(KeyCode::F).or(named).map(Self::plain)
    }

    /// The character that it types.
    pub fn typed(self) -> Option<char> {
        self.code
            .as_char()
            .filter(|character| !self.ctrl && !character.is_control())
    }

    /// Edits a one-line field, and says whether it was a key for that.
    pub fn edit(self, field: &mut String) -> bool {
        match (self.typed(), self.code) {
            (Some(character), _) => field.push(character),
            (None, KeyCode::Backspace | KeyCode::Char('h')) => drop(field.pop()),
            (None, KeyCode::Char('u')) => field.clear(),
            (None, KeyCode::Char('w')) => {
                field.truncate(field.trim_end().rfind(' ').map_or(0, |at| at + 1))
            }
            _ => return false,
        }
        true
    }
}

impl From<Key> for KeyEvent {
    fn from(key: Key) -> Self {
        Self::new(
            key.code,
            if key.ctrl {
                KeyModifiers::CONTROL
            } else {
                KeyModifiers::NONE
            },
        )
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (NAMES.iter().find(|(_, code)| *code == self.code), self.code) {
            (Some((name, _)), _) => f.write_str(name),
            (None, KeyCode::Char(character)) => {
                write!(f, "{}{character}", if self.ctrl { "ctrl-" } else { "" })
            }
            (None, other) => f.write_str(&other.to_string().to_lowercase()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip_and_unportable_keys_are_refused() {
        for name in ["x", "X", "é", "ctrl-r", "f5", "space", "shift-tab", "pgdn"] {
            assert_eq!(Key::parse(name).unwrap().to_string(), name);
        }
        assert_eq!(Key::parse("Ctrl+R"), Key::parse("ctrl-r"));
        assert_eq!(
            ["", "ctrl-m", "ctrl-1", "alt-x", "f13", "xy"].map(Key::parse),
            [None; 6]
        );
    }
}
