//! T3's `settings.json`, which a running server follows. A change keeps the user's comments, layout and permissions.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstRootNode},
};
use serde_json::{Map, Value};

use super::settings::Change;
use crate::kernel::{Refusal, store::Folder};

/// What T3 takes beyond JSON. Reading more than it does would give settings that it does not have.
const AS_T3_READS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(super) struct SettingsFile {
    path: PathBuf,
    text: String,
    pub settings: Value,
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Refusal {
    Refusal::conflict(format!("cannot read {}: {cause}. Correct it", path.display()))
}

impl SettingsFile {
    pub fn read(state: &Path) -> Result<Self, Refusal> {
        let path = state.join("settings.json");
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => "{}\n".into(),
            read => read.map_err(|error| unreadable(&path, error))?,
        };
        let settings: Map<String, Value> =
            jsonc_parser::parse_to_serde_value(&text, &AS_T3_READS).map_err(|error| unreadable(&path, error))?;
        Ok(Self { settings: settings.into(), text, path })
    }

    /// It writes through a symbolic link, and does not replace it.
    pub fn apply(self, changes: &[Change]) -> Result<(), Refusal> {
        if changes.is_empty() {
            return Ok(());
        }
        let root = CstRootNode::parse(&self.text, &AS_T3_READS).map_err(|error| unreadable(&self.path, error))?;
        for change in changes {
            set(&root.object_value_or_set(), &change.setting, change.to.as_deref());
        }
        let target = dunce::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let old = fs::metadata(&target);
        Folder::write(&target, root.to_string().as_bytes())
            .and_then(|()| old.map_or(Ok(()), |old| fs::set_permissions(&target, old.permissions())))
            .map_err(|error| Refusal::conflict(format!("cannot write {}: {error}", self.path.display())))
    }
}

/// Sets or removes a setting. An object that a removal leaves empty goes too.
fn set(parent: &CstObject, setting: &str, value: Option<&str>) {
    let (key, rest) = setting.split_once('.').map_or((setting, None), |(key, rest)| (key, Some(rest)));
    // Of two entries with one key, the last counts.
    let entry = parent.properties().into_iter().rfind(|entry| entry.decoded_name().as_deref() == Some(key));
    let entry = entry.unwrap_or_else(|| parent.append(key, CstInputValue::Null));
    match (rest, value) {
        (Some(rest), _) => {
            let inner = entry.object_value_or_set();
            set(&inner, rest, value);
            if inner.properties().is_empty() {
                entry.remove();
            }
        }
        (None, Some(value)) => entry.set_value(value.into()),
        (None, None) => entry.remove(),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_change_and_its_undoing_leave_a_hand_written_file_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let (path, text) = (folder.path().join("settings.json"), "{\r\n\t// mine\r\n\t\"theme\": \"dark\",\r\n}\r\n");
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        for to in [Some(r#"/a "b\c"#), None] {
            let change = Change { setting: "providers.codex.binaryPath".into(), from: None, to: to.map(Into::into) };
            SettingsFile::read(folder.path()).unwrap().apply(&[change]).unwrap();
            let settings = SettingsFile::read(folder.path()).unwrap().settings;
            assert_eq!(settings["providers"]["codex"]["binaryPath"].as_str(), to);
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o644);
    }
}
