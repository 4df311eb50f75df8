//! Finds `profiles.yml`, and the profile in it.

use std::path::{Path, PathBuf};

use crate::diagnostic::{Diagnostic, Place, Result};
use crate::yaml::{self, Yaml};

const FILE: &str = "profiles.yml";

/// Looks where dbt looks: in the given folder, else the current one, else `~/.dbt`. The project's
/// root comes last.
pub(super) fn profile(name: &str, folder: Option<&Path>, project_root: &Path) -> Result<Yaml> {
    let folders: Vec<PathBuf> = match folder {
        Some(folder) => vec![std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned())],
        None => {
            let home = std::env::home_dir().map(|home| home.join(".dbt"));
            [
                std::env::current_dir().ok(),
                home,
                Some(project_root.to_owned()),
            ]
            .into_iter()
            .flatten()
            .collect()
        }
    };
    let Some(path) = folders
        .iter()
        .map(|folder| folder.join(FILE))
        .find(|path| path.is_file())
    else {
        let mut searched: Vec<_> = folders
            .iter()
            .map(|folder| folder.display().to_string())
            .collect();
        searched.sort();
        searched.dedup();
        return Err(Diagnostic::project(format!(
            "there is no {FILE} in {}",
            searched.join(" or ")
        ))
        .hint("name its folder with --profiles-dir or DBT_PROFILES_DIR"));
    };
    let label = path
        .strip_prefix(project_root)
        .unwrap_or(&path)
        .to_string_lossy()
        .into();
    let file = yaml::read(&path, &label)?;
    let names = keys(file.mapping("the file")?);
    let profile = file.get(name).ok_or_else(|| {
        Diagnostic::project(format!("there is no profile `{name}`"))
            .at(Place::file(label))
            .hint("add it, or choose another with --profile")
            .suggest(name, names.iter().map(String::as_str))
    })?;
    profile.mapping("a profile").cloned()
}

pub(super) fn keys(mapping: &Yaml) -> Vec<String> {
    mapping
        .entries()
        .iter()
        .filter_map(|(key, _)| key.scalar())
        .collect()
}
