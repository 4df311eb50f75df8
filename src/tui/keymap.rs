//! Which key does what: the table's defaults, and the user's changes.

use super::action::{Action, Group, Scope, entries};
use super::key::Key;

#[derive(Clone, Debug)]
pub struct Keymap(Vec<Binding>);

#[derive(Clone, Debug)]
struct Binding {
    key: Key,
    action: Action,
    group: Group,
    is_default: bool,
}

impl Default for Keymap {
    fn default() -> Self {
        let bindings = entries().flat_map(|(group, entry)| {
            let keys = entry.keys.split(' ').filter_map(Key::parse);
            keys.map(move |key| Binding {
                key,
                action: entry.action,
                group,
                is_default: true,
            })
        });
        Self(bindings.collect())
    }
}

impl Keymap {
    pub fn action(&self, scope: Scope, key: Key) -> Option<Action> {
        self.0
            .iter()
            .find(|binding| binding.key == key && binding.group.is_in(scope))
            .map(|binding| binding.action)
    }

    pub fn keys(&self, action: Action) -> impl Iterator<Item = Key> {
        self.0
            .iter()
            .filter(move |binding| binding.action == action)
            .map(|binding| binding.key)
    }

    /// The text that tells the user how to invoke an action: its first key, or else its palette
    /// command.
    pub fn shown(&self, action: Action) -> String {
        let first = |action| self.keys(action).next().map(|key| key.to_string());
        let name = entries()
            .find(|(_, entry)| entry.action == action)
            .map_or("", |(_, entry)| entry.name);
        first(action)
            .unwrap_or_else(|| format!("{}{name}", first(Action::Palette).unwrap_or_default()))
    }

    /// Gives an action these keys in place of its own, and takes them from the actions that have
    /// them by default.
    pub fn bind(&mut self, group: Group, action: Action, keys: &[Key]) -> Result<(), String> {
        let meets = |other: &Binding| {
            let shares = |scope| group.is_in(scope) && other.group.is_in(scope);
            keys.contains(&other.key)
                && [Scope::Main, Scope::Plan, Scope::Console]
                    .into_iter()
                    .any(shares)
        };
        self.0.retain(|other| other.action != action);
        if let Some(other) = self
            .0
            .iter()
            .find(|other| meets(other) && !other.is_default)
        {
            return Err(format!("`{}` is given to two actions", other.key));
        }
        self.0.retain(|other| !meets(other));
        self.0.extend(keys.iter().map(|&key| Binding {
            key,
            action,
            group,
            is_default: false,
        }));
        Ok(())
    }

    /// Checks that no key both starts and confirms a write, and that a text field can always be
    /// left. Returns the problem and the actions concerned.
    pub fn fault(&self) -> Option<(String, Vec<Action>)> {
        let confirms =
            |binding: &&Binding| self.keys(Action::Confirm).any(|key| key == binding.key);
        if let Some(both) = self
            .0
            .iter()
            .filter(|binding| binding.action.starts_a_write())
            .find(confirms)
        {
            let message = format!("`{}` would both start a write and confirm it", both.key);
            return Some((message, vec![both.action, Action::Confirm]));
        }
        let is_lost = |action| self.keys(action).all(|key| key.typed().is_some());
        let lost = [Action::Back, Action::Cancel, Action::Open]
            .into_iter()
            .find(|action| is_lost(*action))?;
        Some((
            format!(
                "`{}` needs a key that types nothing, to work in a text field",
                lost.label()
            ),
            vec![lost],
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_default_key_is_valid_and_leads_to_its_own_action() {
        let keymap = Keymap::default();
        for (group, entry) in entries() {
            for scope in [Scope::Main, Scope::Plan, Scope::Console]
                .into_iter()
                .filter(|scope| group.is_in(*scope))
            {
                for key in entry.keys.split(' ') {
                    assert_eq!(
                        keymap.action(scope, Key::parse(key).unwrap()),
                        Some(entry.action),
                        "{key}"
                    );
                }
            }
            assert_eq!(
                entries()
                    .filter(|(_, other)| other.name == entry.name)
                    .count(),
                1
            );
        }
        assert_eq!(keymap.fault(), None);
    }
}
