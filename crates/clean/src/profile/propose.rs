//! Checks that a table's rows suggest. One that some row fails, or that is a guess, only warns.

use towpath_core::{Type, names};

use super::{ColumnProfile, Profile};

const MOST_VALUES: u64 = 10;

/// JSON's strings are YAML's too, but for a few characters.
fn quoted(text: &str) -> String {
    let escaped = |letter: char| match letter {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", letter as u32)
        }
        _ => letter.to_string(),
    };
    serde_json::Value::from(text).to_string().chars().map(escaped).collect()
}

fn word(name: &str) -> String {
    let is_plain =
        name.starts_with(char::is_alphabetic) && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    let is_reserved =
        ["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&name.to_lowercase().as_str());
    if is_plain && !is_reserved { name.to_owned() } else { quoted(name) }
}

fn list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    format!("[{}]", names.map(|name| word(name)).collect::<Vec<_>>().join(", "))
}

fn regex(pattern: &str) -> String {
    let run = |alike: &[char]| {
        let class = match alike[0] {
            '9' => "[0-9]".to_owned(),
            'A' => r"\p{Upper}".to_owned(),
            'a' => r"\p{Alpha}".to_owned(),
            '中' => r"\p{Han}".to_owned(),
            other => regex::escape(&other.to_string()),
        };
        if alike.len() > 1 { format!("{class}{{{}}}", alike.len()) } else { class }
    };
    pattern.chars().collect::<Vec<_>>().chunk_by(char::eq).map(run).collect()
}

fn of_column(column: &ColumnProfile, rows: u64, is_key: bool) -> Option<String> {
    let (name, ty, present, is_exact) =
        (word(&column.name), column.hidden.ty, rows - column.nulls, column.estimates.is_empty());
    let otherwise = |is_sure| if is_sure { "" } else { ", else: warn" };
    let usual = column
        .patterns
        .first()
        .filter(|own| 100 * own.rows >= 90 * present && own.value.contains('9') && !own.value.contains('…'));
    Some(match (column.future, usual) {
        _ if present == 0 => return None,
        (Some(future), _) if 10 * future <= present => {
            let sql = format!("{} <= now() + interval '1 day'", names::quoted(&column.name));
            format!("{{assert: {}{}}}", quoted(&sql), otherwise(future == 0))
        }
        _ if ty == Type::Text
            && is_exact
            && column.distinct <= MOST_VALUES
            && 5 * column.distinct <= present
            && column.top.iter().all(|own| !own.value.ends_with('…')) =>
        {
            format!("{{column: {name}, values: {}}}", list(column.top.iter().map(|own| &own.value)))
        }
        (_, Some(usual)) => format!(
            "{{column: {name}, pattern: {}{}}}",
            quoted(&regex(&usual.value)),
            otherwise(is_exact && usual.rows == present)
        ),
        _ if ty.is_number() && !is_key && !column.quantiles.first()?.starts_with('-') => {
            format!("{{column: {name}, min: 0{}}}", otherwise(!column.min.as_ref()?.starts_with('-')))
        }
        _ => return None,
    })
}

impl Profile {
    pub fn propose(&mut self) {
        let whole: Vec<_> = self
            .columns
            .iter()
            .filter(|column| column.nulls == 0 && self.rows > 0)
            .map(|column| &column.name)
            .collect();
        let mut checks = Vec::from_iter((!whole.is_empty()).then(|| format!("not_null: {}", list(whole.into_iter()))));
        checks.extend(self.keys.first().map(|key| format!("unique: {}", list(key.columns.iter()))));
        let is_key = |name: &String| {
            self.keys.iter().any(|key| key.columns.contains(name))
                || self.foreign_keys.iter().any(|key| key.column == *name)
        };
        checks.extend(self.columns.iter().filter_map(|column| of_column(column, self.rows, is_key(&column.name))));
        checks.extend(self.foreign_keys.iter().map(|key| {
            format!(
                "{{column: {}, references: {{table: {}, column: {}}}, else: warn}}",
                word(&key.column),
                quoted(&key.table),
                word(&key.key)
            )
        }));
        checks.push("{rows: {change: 50%}, else: warn}".to_owned());
        self.checks = checks;
    }
}
