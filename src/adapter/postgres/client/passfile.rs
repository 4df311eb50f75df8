//! libpq's password file: lines of `host:port:database:user:password`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The file's text, or why it is not used. A missing file is empty.
pub fn read(path: &Path) -> Result<String, String> {
    let Ok(metadata) = path.metadata() else {
        return Ok(String::new());
    };
    if metadata.permissions().mode() & 0o077 != 0 {
        return Err(format!(
            "{} is ignored because others can read it: run `chmod 600` on it",
            path.display()
        ));
    }
    std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// The password on the first line that fits the host, port, database and user.
pub fn find(file: &str, wanted: [&str; 4]) -> Option<String> {
    file.lines()
        .filter(|line| !line.starts_with('#'))
        .find_map(|line| {
            let mut rest = line;
            for wanted in wanted {
                let is_wildcard = rest.starts_with("*:");
                let (field, after) = first_field(rest);
                if !is_wildcard && field != wanted {
                    return None;
                }
                rest = after?;
            }
            Some(first_field(rest).0)
        })
}

/// The text up to the first colon that no backslash escapes, and what follows that colon.
fn first_field(line: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_fitting_line_wins_with_its_escapes_undone() {
        let file = "#*:*:*:*:comment\r\ndb:5432:shop\r\n\\*:*:*:*:star\r\n\\:\\:1:*:shop:*:a\\:b\\\\c\r\n*:*:*:ada:last";
        assert_eq!(
            find(file, ["::1", "5432", "shop", "ada"]).unwrap(),
            r"a:b\c"
        );
        assert_eq!(find(file, ["db", "5432", "shop", "ada"]).unwrap(), "last");
        assert_eq!(find(file, ["db", "5432", "shop", "bob"]), None);
    }

    #[test]
    fn a_file_that_others_can_read_is_not_used() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o644)).unwrap();
        assert!(read(file.path()).unwrap_err().contains("chmod 600"));
    }
}
