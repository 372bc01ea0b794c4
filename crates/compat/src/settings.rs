//! Named settings, which are taken one by one so that those left over can be refused.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use java_properties::PropertiesIter;
use towpath_core::{Error, Result};

#[derive(Default, Clone)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Adds those of a Java properties file.
    pub fn read(&mut self, path: &Path) -> Result<()> {
        // Comments are often in an encoding of their own.
        let bytes =
            std::fs::read(path).map_err(|error| Error::usage(format!("cannot read {}: {error}", path.display())))?;
        let text = String::from_utf8_lossy(&bytes);
        let mut lines =
            PropertiesIter::new_with_encoding(text.trim_start_matches('\u{feff}').as_bytes(), encoding_rs::UTF_8);
        lines
            .read_into(|name, value| self.set(&name, &value))
            .map_err(|error| Error::usage(format!("{}: {error}", path.display())))
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), value.to_owned());
    }

    pub fn extend(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub fn has(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        self.0.keys().any(|name| is_meant(name))
    }

    /// What `part` makes of the first name that it takes.
    pub fn find(&self, part: impl Fn(&str) -> Option<&str>) -> Option<String> {
        self.0.keys().find_map(|name| part(name).map(str::to_owned))
    }

    /// As it is written, with any spaces at its ends.
    pub fn raw(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// `None` if it is blank.
    pub fn text(&mut self, name: &str) -> Option<String> {
        self.raw(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn required(&mut self, name: &str) -> Result<String> {
        self.text(name).ok_or_else(|| Error::usage(format!("`{name}` is missing")))
    }

    pub fn parsed<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        self.text(name).map(|value| value.to_lowercase().parse().map_err(|_| wrong(name, &value))).transpose()
    }

    pub fn flag(&mut self, name: &str, usual: bool) -> Result<bool> {
        Ok(self.parsed(name)?.unwrap_or(usual))
    }

    /// One of the `choices`, in any case. The first is the default.
    pub fn choice(&mut self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let Some(value) = self.text(name) else { return Ok(choices[0]) };
        let found = choices.iter().find(|choice| choice.eq_ignore_ascii_case(&value));
        found.copied().ok_or_else(|| wrong(name, &value).hint(format!("Towpath supports {}", choices.join(", "))))
    }

    /// Takes those whose names start so, and gives them the rest of their names.
    pub fn within(&mut self, prefix: &str) -> Self {
        let own = self.0.extract_if(.., |name, _| name.starts_with(prefix));
        Self(own.map(|(name, value)| (name[prefix.len()..].to_owned(), value)).collect())
    }

    /// Takes those that only tune the original's insides. A name that ends in a dot stands for all that start so.
    pub fn pass_over(&mut self, names: &[&str]) {
        let is_among = |name: &str| {
            names.iter().any(|own| name.eq_ignore_ascii_case(own) || (own.ends_with('.') && name.starts_with(own)))
        };
        self.0.retain(|name, _| !is_among(name));
    }

    /// Refuses those that are left, and not blank. They were written after `prefix`.
    pub fn finish(self, prefix: &str) -> Result<()> {
        refuse(self.0.iter().filter(|(_, value)| !value.trim().is_empty()).map(|(name, _)| format!("{prefix}{name}")))
    }
}

pub fn wrong(name: &str, value: &str) -> Error {
    Error::usage(format!("`{name}` is `{value}`, which is not supported"))
}

pub fn refuse(names: impl Iterator<Item = String>) -> Result<()> {
    let names: Vec<_> = names.collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(Error::usage(format!("`{}` {} not supported", names.join("`, `"), if names.len() == 1 { "is" } else { "are" }))
        .hint("the manual's page on migrating lists what is"))
}
