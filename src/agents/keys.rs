//! The allow-list of an agent's settings.

use serde_json::Value;

/// The keys that hallpass knows. Any other may run something.
///
/// A pattern is a path of keys with dots between them, and covers all that is below it. One `*` in a key stands for any
/// text. With `=VALUE` it covers that value alone.
pub(crate) struct Keys {
    /// These run nothing, and skip no question.
    pub inert: &'static [&'static str],
    /// These are inert as the user or an administrator would set them, and not with any value that a project could give.
    pub users_own: &'static [&'static str],
    /// These run a command of the user's, without which the agent cannot log in.
    pub login: &'static [&'static str],
    /// Tables whose keys have a list of their own.
    pub nested: &'static [(&'static str, &'static Keys)],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    Inert,
    UsersOwn,
    Login,
    Unknown,
}

impl Keys {
    pub const NONE: Self = Self { inert: &[], users_own: &[], login: &[], nested: &[] };

    /// Removes from `table` each setting that `keep` refuses. That is given the setting's path and class.
    pub(super) fn sift(&self, table: &mut Value, keep: &mut dyn FnMut(&str, Class) -> bool) {
        self.sift_below(table, &[], keep);
    }

    fn sift_below(&self, table: &mut Value, above: &[&str], keep: &mut dyn FnMut(&str, Class) -> bool) {
        let Value::Object(table) = table else { return };
        table.retain(|key, value| {
            let path = [above, &[key]].concat();
            let nested = self.nested.iter().find(|(pattern, _)| value.is_object() && covers(pattern, &path, value));
            if let Some((_, keys)) = nested {
                keys.sift(value, &mut |rest, class| keep(&format!("{}.{rest}", path.join(".")), class));
                return true;
            }
            match self.class(&path, value) {
                Class::Unknown if is_empty(value) => true,
                Class::Unknown if value.is_object() && self.patterns().any(|pattern| lies_below(pattern, &path)) => {
                    self.sift_below(value, &path, keep);
                    true
                }
                class => keep(&path.join("."), class),
            }
        });
    }

    fn class(&self, path: &[&str], value: &Value) -> Class {
        let lists = [(self.inert, Class::Inert), (self.users_own, Class::UsersOwn), (self.login, Class::Login)];
        let found = lists.into_iter().find(|(patterns, _)| patterns.iter().any(|pattern| covers(pattern, path, value)));
        found.map_or(Class::Unknown, |(_, class)| class)
    }

    fn patterns(&self) -> impl Iterator<Item = &str> {
        let nested = self.nested.iter().map(|(pattern, _)| pattern);
        self.inert.iter().chain(self.users_own).chain(self.login).chain(nested).copied()
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|it| it.is_empty())
}

fn covers(pattern: &str, path: &[&str], value: &Value) -> bool {
    let (keys, wanted) = pattern.split_once('=').map_or((pattern, None), |(keys, wanted)| (keys, Some(wanted)));
    let is_wanted = |wanted: &str| value == wanted || value.as_bool().is_some_and(|it| wanted.parse() == Ok(it));
    keys.split('.').count() == path.len() && starts_alike(keys, path) && wanted.is_none_or(is_wanted)
}

fn lies_below(pattern: &str, path: &[&str]) -> bool {
    pattern.split('.').count() > path.len() && starts_alike(pattern, path)
}

fn starts_alike(pattern: &str, path: &[&str]) -> bool {
    pattern.split('.').zip(path).all(|(pattern, key)| fits(pattern, key))
}

/// Whether `text` is `pattern`, in which each `*` stands for any text.
pub(super) fn fits(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = parts.next().and_then(|start| text.strip_prefix(start)) else { return false };
    let Some(end) = parts.next_back() else { return rest.is_empty() };
    parts.all(|part| rest.split_once(part).map(|(_, after)| rest = after).is_some()) && rest.ends_with(end)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_listed_keys_and_values_are_known_at_any_depth() {
        static KEYS: Keys = Keys {
            inert: &["model", "providers.*.url", "features.*=false", "KEY_*_ID"],
            users_own: &["path"],
            login: &["providers.*.auth"],
            nested: &[("profiles.*", &KEYS)],
        };
        let mut table = json!({
            "model": {"any": 1}, "hooks": {}, "new": false, "path": "p", "KEY_A_ID": 1, "KEY_ID": 1, "providers.a.url": 1,
            "providers": {"a": {"url": "u", "auth": "c", "npm": "x"}, "b": "text"},
            "features": {"off": false, "on": true},
            "profiles": {"work": {"model": "m", "notify": ["x"]}},
        });
        let mut refused = Vec::new();
        KEYS.sift(&mut table, &mut |path, class| {
            refused.extend((class != Class::Inert).then(|| format!("{path} {class:?}")));
            class == Class::Inert
        });
        let expected = "new Unknown, path UsersOwn, KEY_ID Unknown, providers.a.url Unknown, providers.a.auth Login, \
            providers.a.npm Unknown, providers.b Unknown, features.on Unknown, profiles.work.notify Unknown";
        assert_eq!(refused.join(", "), expected);
        let kept = json!({
            "model": {"any": 1}, "hooks": {}, "KEY_A_ID": 1, "providers": {"a": {"url": "u"}}, "features": {"off": false},
            "profiles": {"work": {"model": "m"}},
        });
        assert_eq!(table, kept);
    }
}
