//! Maxwell's `filter`. Everything starts included, and the last rule that matches decides.

use regex::Regex;
use towpath_core::{Error, Result};

pub enum Part {
    Any,
    Name(String),
    /// It may match anywhere in a name.
    Pattern(Regex),
}

pub struct Rule {
    pub includes: bool,
    pub is_blacklist: bool,
    pub database: Part,
    pub table: Part,
    /// A column's name, and its value.
    pub column: Option<(String, Part)>,
}

pub struct Filter(pub Vec<Rule>);

/// What decides for the rows of one table.
pub struct Verdict<'a> {
    pub includes: bool,
    /// Later rules, which look at a column's value.
    pub rules: Vec<(bool, &'a str, &'a Part)>,
}

impl Part {
    fn take(rest: &mut &str) -> Option<Self> {
        *rest = rest.trim_start();
        let (part, length) = match rest.chars().next()? {
            '*' => (Self::Any, 1),
            mark @ ('`' | '\'' | '"' | '/') => {
                let end =
                    rest.match_indices(mark).map(|(at, _)| at).find(|&at| at > 0 && !rest[..at].ends_with('\\'))?;
                let text = rest[1..end].replace(&format!("\\{mark}"), &mark.to_string());
                (if mark == '/' { Self::Pattern(Regex::new(&text).ok()?) } else { Self::Name(text) }, end + 1)
            }
            _ => {
                let length = rest
                    .find(|letter: char| !letter.is_alphanumeric() && !"_-$".contains(letter))
                    .unwrap_or(rest.len());
                (Self::Name(rest[..length].to_owned()), Some(length).filter(|&length| length > 0)?)
            }
        };
        *rest = rest[length..].trim_start();
        Some(part)
    }

    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Name(name) => name == text,
            Self::Pattern(pattern) => pattern.is_match(text),
        }
    }

    pub fn matches_value(&self, value: Option<&str>) -> bool {
        match self {
            Self::Name(name) if name == "null" => value.is_none(),
            Self::Any => true,
            _ => value.is_some_and(|value| self.matches(value)),
        }
    }
}

impl Rule {
    fn take(rest: &mut &str) -> Option<Self> {
        fn after(mark: char, rest: &mut &str) -> Option<Part> {
            *rest = rest.strip_prefix(mark)?;
            Part::take(rest)
        }
        let Part::Name(kind) = Part::take(rest).filter(|_| rest.starts_with(':'))? else { return None };
        let (database, table) = (after(':', rest)?, after('.', rest)?);
        let column = match rest.starts_with('.').then(|| after('.', rest)) {
            Some(Some(Part::Name(name))) => Some((name, after('=', rest)?)),
            Some(_) => return None,
            None => None,
        };
        *rest = rest.strip_prefix(',').or(rest.is_empty().then_some(""))?.trim_start();
        let (includes, is_blacklist) = (kind == "include", kind == "blacklist");
        (includes || is_blacklist || kind == "exclude").then_some(Self {
            includes,
            is_blacklist,
            database,
            table,
            column,
        })
    }
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let error = Error::usage(format!("`filter` cannot be read from `{rest}` on"))
                .hint("write `exclude: *.*, include: DATABASE.TABLE`");
            rules.push(Rule::take(&mut rest).ok_or(error)?);
        }
        Ok(Self(rules))
    }

    pub fn verdict(&self, database: &str, table: &str) -> Verdict<'_> {
        let mut verdict = Verdict { includes: database != "mysql", rules: Vec::new() };
        for rule in self.0.iter().filter(|rule| rule.database.matches(database) && rule.table.matches(table)) {
            match &rule.column {
                _ if rule.is_blacklist => return Verdict { includes: false, rules: Vec::new() },
                Some((column, value)) => verdict.rules.push((rule.includes, column, value)),
                None => verdict = Verdict { includes: rule.includes, rules: Vec::new() },
            }
        }
        verdict
    }

    pub fn may_include(&self, database: &str, table: Option<&str>) -> bool {
        let Verdict { includes, rules } = self.verdict(database, table.unwrap_or_default());
        includes || rules.iter().any(|(includes, ..)| *includes)
    }
}
