//! Reads options from the arguments that the user gave their agent.

use std::ffi::OsString;

pub(crate) struct Arguments<'a>(pub &'a [OsString]);

impl<'a> Arguments<'a> {
    /// The arguments before any `--`.
    fn options(&self) -> Vec<&'a str> {
        self.0.iter().map(|word| word.to_str().unwrap_or_default()).take_while(|word| *word != "--").collect()
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.options().iter().any(|word| names.contains(&word.split_once('=').map_or(word, |(name, _)| name)))
    }

    /// The values that were given as `--name value`, `--name=value` or `-nvalue`, in order.
    pub fn values(&self, names: &[&str]) -> Vec<&'a str> {
        let words = self.options();
        let value = |at: usize, name: &str| match words[at].strip_prefix(name)? {
            "" => words.get(at + 1).copied(),
            rest => rest.strip_prefix('=').or((name.len() == 2).then_some(rest)),
        };
        (0..words.len()).filter_map(|at| names.iter().find_map(|name| value(at, name))).collect()
    }

    /// The values of an option that takes every word up to the next option.
    pub fn lists(&self, names: &[&str]) -> Vec<&'a str> {
        let (mut values, mut inside) = (self.values(names), false);
        for word in self.options() {
            if word.starts_with('-') {
                inside = names.contains(&word);
            } else if inside {
                values.push(word);
            }
        }
        values
    }

    /// All the arguments but the long option `name` and its values.
    pub fn without(&self, name: &str) -> Vec<OsString> {
        let words = self.options();
        let is_part = |at: usize| {
            words.get(at).is_some_and(|word| word.split('=').next() == Some(name) || (at > 0 && words[at - 1] == name))
        };
        self.0.iter().enumerate().filter(|(at, _)| !is_part(*at)).map(|(_, word)| word.clone()).collect()
    }
}
