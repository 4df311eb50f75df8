//! Docs blocks, and the descriptions that quote them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use rayon::prelude::*;
use regex::Regex;

use super::files::File;
use crate::diagnostic::{Diagnostic, Place, Result};
use crate::jinja::{self, Args, BlockKind, Dict, Value};
use crate::profile::Scope;
use crate::yaml::Yaml;

/// Matches a description that is a single `doc()` call. Most are, and they skip Jinja and share the
/// block's text.
static LONE_CALL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^\{\{ *doc\( *['"][0-9A-Za-z_-]+['"] *\) *\}\}\n?$"#).expect("a valid pattern")
});

#[derive(Default)]
pub(super) struct Docs(HashMap<String, Vec<Doc>>);

struct Doc {
    package: Arc<str>,
    text: Arc<str>,
}

impl Docs {
    pub fn read(files: &[&File], errors: &mut Vec<Diagnostic>) -> Self {
        let blocks = |file: &&File| -> Result<Vec<(String, Arc<str>)>> {
            let text = file.read()?;
            let blocks = if text.contains("docs") {
                jinja::blocks(&text, &file.label)?
            } else {
                Vec::new()
            };
            let docs = blocks
                .iter()
                .filter(|block| block.kind == BlockKind::Docs)
                .map(|block| {
                    let place = Place::line(file.label.clone(), block.body_line);
                    Ok((
                        block.name.to_owned(),
                        jinja::render(block.body, &place, &Dict::default())?
                            .trim()
                            .into(),
                    ))
                });
            docs.collect()
        };
        let mut docs = Self::default();
        for (file, blocks) in files
            .iter()
            .zip(files.par_iter().map(blocks).collect::<Vec<_>>())
        {
            for (name, text) in blocks
                .map_err(|error| errors.push(error))
                .unwrap_or_default()
            {
                docs.0.entry(name).or_default().push(Doc {
                    package: file.package.name.clone(),
                    text,
                });
            }
        }
        docs
    }
}

/// Renders the Jinja of one package's property files.
pub(super) struct Describer {
    pub scope: Scope,
    finder: Arc<Finder>,
}

struct Finder {
    docs: Arc<Docs>,
    /// The packages to search first: the root project, then the file's own package.
    preferred: [Arc<str>; 2],
}

impl Finder {
    fn find(&self, package: Option<&str>, name: &str) -> Result<Arc<str>> {
        let candidates = self.docs.0.get(name).map_or(&[][..], Vec::as_slice);
        let of = |package: &str| candidates.iter().find(|doc| &*doc.package == package);
        let found = match package {
            Some(package) => of(package),
            None => self
                .preferred
                .iter()
                .find_map(|package| of(package))
                .or(candidates.first()),
        };
        found.map(|doc| doc.text.clone()).ok_or_else(|| {
            Diagnostic::project(format!("there is no docs block `{name}`"))
                .hint(format!("add `{{% docs {name} %}}` to a Markdown file"))
        })
    }

    fn call(&self, args: &Args) -> Result<Value> {
        let first = args.text(0, "name")?;
        let found = match args.positional.get(1).and_then(Value::as_str) {
            Some(name) => self.find(Some(first), name),
            None => self.find(None, first),
        };
        found.map(Value::from)
    }
}

impl Describer {
    pub fn new(scope: Scope, docs: Arc<Docs>, preferred: [Arc<str>; 2]) -> Self {
        let finder = Arc::new(Finder { docs, preferred });
        let for_jinja = finder.clone();
        Self {
            scope: scope.with("doc", Value::function(move |args| for_jinja.call(args))),
            finder,
        }
    }

    pub fn description(&self, entry: &Yaml) -> Result<Arc<str>> {
        let Some(value) = entry.get("description") else {
            return Ok(Arc::default());
        };
        let text = value.text("description")?;
        match text.split(['\'', '"']).nth(1) {
            Some(name) if text.starts_with("{{") && LONE_CALL.is_match(&text) => self
                .finder
                .find(None, name)
                .map_err(|error| error.at(value.place.clone())),
            _ => self.scope.text(&text, &value.place).map(Arc::from),
        }
    }
}
