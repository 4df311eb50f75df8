//! Tells when a file of the project is saved.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use super::Message;
use crate::diagnostic::Diagnostic;
use crate::tui::state::Event;

const EXTENSIONS: [&str; 6] = ["sql", "yml", "yaml", "md", "py", "jinja"];
/// Large, or written by each dbt run.
const UNWATCHED: [&str; 5] = ["target", "logs", "dbt_packages", "node_modules", "venv"];

pub struct Watch {
    sender: Sender<Message>,
    watcher: Arc<Mutex<Option<RecommendedWatcher>>>,
}

impl Watch {
    pub fn new(sender: Sender<Message>) -> Self {
        Self {
            sender,
            watcher: Arc::default(),
        }
    }

    /// Starts watching on another thread, since that walks the project's folders.
    pub fn start(&self, root: PathBuf) {
        let sender = self.sender.clone();
        let slot = Arc::clone(&self.watcher);
        std::thread::spawn(move || match watch(&root, sender.clone()) {
            Ok(watcher) => *slot.lock() = Some(watcher),
            Err(error) => {
                let problem = Diagnostic::project(format!(
                    "saved files will not reload by themselves: {error}"
                ));
                let _ = sender.send(Message::Event(Event::Problem(problem)));
            }
        });
    }
}

fn watch(root: &Path, sender: Sender<Message>) -> notify::Result<RecommendedWatcher> {
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        let is_source = |path: &PathBuf| {
            let end = path.extension().unwrap_or_default();
            !is_hidden(path)
                && EXTENSIONS
                    .iter()
                    .any(|known| end.eq_ignore_ascii_case(known))
        };
        if event.is_ok_and(|event| {
            !matches!(event.kind, EventKind::Access(_)) && event.paths.iter().any(is_source)
        }) {
            let _ = sender.send(Message::Event(Event::FilesChanged));
        }
    })?;
    watcher.watch(root, RecursiveMode::NonRecursive)?;
    for folder in root
        .read_dir()?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
    {
        let is_foreign = UNWATCHED.iter().any(|name| folder.ends_with(name))
            || folder.join("pyvenv.cfg").exists();
        if !is_foreign && !is_hidden(&folder) {
            watcher.watch(&folder, RecursiveMode::Recursive)?;
        }
    }
    Ok(watcher)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
