//! Sqoop's delimiters and NULLs, as the settings of a text file.

use serde_json::{Value, json};
use towpath_core::Result;

use crate::settings::{Settings, wrong};

pub struct Text {
    pub settings: Value,
    /// What stands for NULL in a column of text, and in any other.
    pub nulls: [Option<String>; 2],
}

/// A character, or `\t`, `\001` or `\0x01` for one.
fn character(name: &str, text: &str) -> Result<char> {
    let coded = |digits: &str, radix| u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
    let found = match text.strip_prefix('\\') {
        None | Some("") => text.chars().next().filter(|_| text.chars().count() == 1),
        Some(rest) if let Some(digits) = rest.strip_prefix("0x").or(rest.strip_prefix("0X")) => coded(digits, 16),
        Some(rest) if rest.starts_with('0') => coded(rest, 8),
        Some("t") => Some('\t'),
        Some("n") => Some('\n'),
        Some("r") => Some('\r'),
        Some("b") => Some('\u{8}'),
        Some(rest) => rest.chars().next().filter(|first| rest.len() == 1 && "\\\"'".contains(*first)),
    };
    found.ok_or_else(|| wrong(&format!("--{name}"), text).hint("it must be one character"))
}

impl Text {
    /// `prefixes` are those that the flags' names may have, in order of rank.
    pub fn take(flags: &mut Settings, prefixes: &[&str], usual_separator: char) -> Result<Self> {
        let is_as_mysql = flags.flag("mysql-delimiters", false)?;
        let mut raw = |name: &str| {
            prefixes
                .iter()
                .filter_map(|prefix| flags.raw(&format!("{prefix}{name}")))
                .collect::<Vec<_>>()
                .into_iter()
                .next()
        };
        // Sqoop puts these in Java source, which takes one more pair of backslashes for one.
        let nulls = ["null-string", "null-non-string"].map(|name| raw(name).map(|own| own.replace(r"\\", r"\")));
        let names =
            ["fields-terminated-by", "lines-terminated-by", "enclosed-by", "optionally-enclosed-by", "escaped-by"];
        let [separator, line_end, always, optionally, escape] =
            names.map(|name| raw(name).filter(|own| !own.is_empty()).map(|own| character(name, &own)).transpose());
        let (always, escape) =
            (always?.filter(|&own| own != '\0'), escape?.filter(|&own| own != '\0').or(is_as_mysql.then_some('\\')));
        if let Some(other) = escape.filter(|&own| own != '\\') {
            return Err(wrong("--escaped-by", &other.to_string()).hint("Towpath escapes with a backslash"));
        }
        let quote = always.or(optionally?.filter(|&own| own != '\0')).or(is_as_mysql.then_some('\''));
        let settings = json!({
            "format": "csv",
            "separator": format!("\\u{:04x}", u32::from(separator?.unwrap_or(usual_separator))),
            "line_end": line_end?.filter(|&own| own != '\n'),
            "header": false,
            "quotes": quote.is_some(),
            "quote_mark": quote.filter(|&own| own != '"'),
            "quote_all": always.map(|_| true),
            "escapes": escape.map(|_| true),
            "style": "sqoop",
        });
        Ok(Self { settings, nulls })
    }

    pub fn null(&self, is_text: bool) -> &str {
        self.nulls[usize::from(!is_text)].as_deref().unwrap_or("null")
    }

    /// Its settings for reading each field as it is.
    pub fn for_reading(&self, null_marker: &str) -> Value {
        let mut settings = self.settings.clone();
        (settings["as_text"], settings["skip_lines"], settings["null_marker"]) =
            (json!(true), json!(0), json!(null_marker));
        settings
    }
}
