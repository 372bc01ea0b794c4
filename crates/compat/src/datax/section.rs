//! A job's JSON, read as leniently as DataX reads it, and taken key by key so that what is left can be refused.

use regex::{Captures, Regex};
use serde_json::{Map, Value};
use towpath_core::{Error, Result};

use crate::settings::{refuse, wrong};

/// An object, and its path in the job.
#[derive(Default)]
pub struct Section {
    members: Map<String, Value>,
    path: String,
}

/// The `-Dname=value`s of `-p`, in which a value may be in quotes.
pub fn variables(text: &str) -> Vec<(String, String)> {
    let pattern = Regex::new(r#"-D([^\s=]+)=((?:'[^']*'|"[^"]*"|\S)*)"#).expect("the expression is valid");
    let bare = |value: &str| {
        ['\'', '"'].iter().find_map(|&mark| value.strip_prefix(mark)?.strip_suffix(mark)).unwrap_or(value).to_owned()
    };
    pattern.captures_iter(text).map(|own| (own[1].to_owned(), bare(&own[2]))).collect()
}

/// Fills in `$name` and `${name}`. One that has no value stays as it is.
pub fn fill(text: &str, variables: &[(String, String)]) -> String {
    let value = |own: &Captures| {
        let name = own.get(1).or(own.get(2)).map_or("", |name| name.as_str());
        let found = variables.iter().rfind(|(known, value)| known == name && !value.trim().is_empty());
        found.map_or(own[0].to_owned(), |(_, value)| value.clone())
    };
    Regex::new(r"\$(?:\{(\w+)\}|((?-u:\w)+))").expect("the expression is valid").replace_all(text, value).into_owned()
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

impl Section {
    pub fn parse(text: &str) -> Result<Self> {
        // People break their SQL into lines inside a string.
        let pieces = Regex::new(r#"(?s)//[^\n]*|/\*.*?\*/|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"#)
            .expect("the expression is valid");
        let text = pieces.replace_all(text, |own: &Captures| match own[0].starts_with('/') {
            true => own[0].to_owned(),
            false => own[0].replace("\r\n", "\n").replace('\n', "\\n\\\n"),
        });
        const DEEPEST: usize = 64;
        let depths = pieces
            .replace_all(&text, "")
            .bytes()
            .scan(0usize, |depth, byte| {
                *depth =
                    (*depth + usize::from(b"[{".contains(&byte))).saturating_sub(usize::from(b"]}".contains(&byte)));
                Some(*depth)
            })
            .max();
        if depths > Some(DEEPEST) {
            return Err(Error::usage(format!("it is nested more than {DEEPEST} deep")));
        }
        let members = json5::from_str(&text).map_err(|error| Error::usage(format!("it is no JSON object: {error}")))?;
        Ok(Self { members, path: String::new() })
    }

    pub fn name(&self, key: &str) -> String {
        format!("{}{key}", self.path)
    }

    fn take(&mut self, key: &str) -> Option<Value> {
        self.members.shift_remove(key).filter(|value| !value.is_null())
    }

    /// A value that stays to be taken. Empty if there is none.
    pub fn peek(&self, key: &str) -> String {
        self.members.get(key).and_then(scalar).unwrap_or_default()
    }

    pub fn wrong(&self, key: &str, value: &str) -> Error {
        wrong(&self.name(key), value)
    }

    pub fn missing(&self, key: &str) -> Error {
        Error::usage(format!("`{}` is missing", self.name(key)))
    }

    /// As it is written, even if that is empty.
    pub fn raw(&mut self, key: &str) -> Result<Option<String>> {
        self.take(key)
            .map(|value| scalar(&value).ok_or_else(|| Error::usage(format!("`{}` must be one value", self.name(key)))))
            .transpose()
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        Ok(self.raw(key)?.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    pub fn required(&mut self, key: &str) -> Result<String> {
        self.text(key)?.ok_or_else(|| self.missing(key))
    }

    pub fn parsed<T: std::str::FromStr>(&mut self, key: &str) -> Result<Option<T>> {
        self.text(key)?.map(|text| text.to_lowercase().parse().map_err(|_| self.wrong(key, &text))).transpose()
    }

    /// One of the `choices`, in any case. The first is the default.
    pub fn choice(&mut self, key: &str, choices: &[&'static str]) -> Result<&'static str> {
        let mut own = crate::settings::Settings::default();
        own.set(&self.name(key), &self.text(key)?.unwrap_or_default());
        own.choice(&self.name(key), choices)
    }

    fn items(&mut self, key: &str) -> Vec<Value> {
        match self.take(key) {
            Some(Value::Array(items)) => items,
            one => Vec::from_iter(one),
        }
    }

    /// One value or several, as they are written.
    pub fn raw_list(&mut self, key: &str) -> Result<Vec<String>> {
        let texts = self.items(key).iter().map(scalar).collect::<Option<_>>();
        texts.ok_or_else(|| Error::usage(format!("`{}` must be a list of texts", self.name(key))))
    }

    /// The same without the blank ones.
    pub fn list(&mut self, key: &str) -> Result<Vec<String>> {
        Ok(self.raw_list(key)?.into_iter().filter(|text| !text.trim().is_empty()).collect())
    }

    /// One object or several. `"*"` is none.
    pub fn sections(&mut self, key: &str) -> Result<Vec<Self>> {
        let path = format!("{}.", self.name(key));
        let section = |item| match item {
            Value::Object(members) => Ok(Self { members, path: path.clone() }),
            _ => Err(Error::usage(format!("`{}` must hold objects", path.trim_end_matches('.')))),
        };
        self.items(key)
            .into_iter()
            .filter(|item| item.as_str().is_none_or(|text| !["*", ""].contains(&text.trim())))
            .map(section)
            .collect()
    }

    /// An empty one if it is missing.
    pub fn section(&mut self, key: &str) -> Result<Self> {
        Ok(self
            .sections(key)?
            .into_iter()
            .next()
            .unwrap_or_else(|| Self { path: format!("{}.", self.name(key)), ..Self::default() }))
    }

    /// Gives the rest a shorter path, for messages.
    pub fn called(self, name: &str) -> Self {
        Self { path: format!("{name}."), ..self }
    }

    /// Takes the keys that only size DataX's own buffers and batches.
    pub fn pass_over(&mut self, keys: &[&str]) {
        self.members.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// Refuses what is left, unless it is blank.
    pub fn finish(self) -> Result<()> {
        fn is_blank(value: &Value) -> bool {
            match value {
                Value::Array(items) => items.iter().all(is_blank),
                Value::Object(members) => members.values().all(is_blank),
                value => scalar(value).is_none_or(|text| text.trim().is_empty()),
            }
        }
        refuse(self.members.iter().filter(|(_, value)| !is_blank(value)).map(|(key, _)| self.name(key)))
    }
}
