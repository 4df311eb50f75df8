//! What the settings and the themes share: TOML with a version, and errors that name the line.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::diagnostic::{Diagnostic, Place, Result};
use crate::text_file;

const FORMAT_VERSION: i64 = 1;

pub struct TomlFile {
    pub name: Arc<str>,
    pub text: String,
}

impl TomlFile {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string().into();
        Ok(Self {
            text: text_file::read(path, &name)?,
            name,
        })
    }

    /// The version is read first, since a later format would fail on some other line for no clear
    /// reason.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        #[derive(Deserialize)]
        struct Head {
            version: Option<Spanned<i64>>,
        }
        let invalid =
            |error: toml::de::Error| self.error(error.span().unwrap_or_default(), error.message());
        match toml::from_str::<Head>(&self.text).map_err(invalid)?.version {
            None => Err(self
                .error(0..0, "the file has no version")
                .hint(format!("start it with `version = {FORMAT_VERSION}`"))),
            Some(version) if *version.get_ref() != FORMAT_VERSION => Err(self
                .error(
                    version.span(),
                    format!("version {} is not known to this release", version.get_ref()),
                )
                .hint(format!("it reads version {FORMAT_VERSION}"))),
            Some(_) => toml::from_str(&self.text).map_err(invalid),
        }
    }

    pub fn error(&self, bytes: Range<usize>, message: impl Into<String>) -> Diagnostic {
        let line = self
            .text
            .bytes()
            .take(bytes.start)
            .filter(|&byte| byte == b'\n')
            .count()
            + 1;
        Diagnostic::project(message).at(Place::line(Arc::clone(&self.name), line))
    }
}
