//! What is done to one text at a time.

use std::sync::Arc;

use arrow::array::{Array, StringArray};
use towpath_core::{Result, Type};

use crate::program::Kernel;
use crate::values::{Made, as_text};
use crate::{LetterCase, Split, names};

fn map_letters<'a>(text: &'a str, out: &mut String, map: impl Fn(char) -> Option<char>) -> Made<'a> {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return Made::Text(text);
    }
    out.extend(text.chars().filter_map(map));
    Made::Written
}

/// A tab or a line's end becomes a space, so that words stay apart. The joiners that emoji and some scripts need stay.
pub fn strip_control<'a>(text: &'a str, out: &mut String) -> Made<'a> {
    let map = |letter| match letter {
        '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => Some(' '),
        '\u{ad}'
        | '\u{200b}'
        | '\u{200e}'
        | '\u{200f}'
        | '\u{202a}'..='\u{202e}'
        | '\u{2060}'
        | '\u{2066}'..='\u{2069}'
        | '\u{feff}' => None,
        other => Some(other).filter(|other: &char| !other.is_control()),
    };
    if text.contains("\r\n") {
        out.extend(text.replace("\r\n", "\n").chars().filter_map(map));
        return Made::Written;
    }
    map_letters(text, out, map)
}

pub fn half_width<'a>(text: &'a str, out: &mut String) -> Made<'a> {
    map_letters(text, out, |letter| Some(names::narrow(letter)))
}

pub fn recase<'a>(text: &'a str, case: LetterCase, out: &mut String) -> Made<'a> {
    match case {
        LetterCase::Upper => *out = text.to_uppercase(),
        LetterCase::Lower => *out = text.to_lowercase(),
        LetterCase::Title => {
            let mut is_inside = false;
            for letter in text.chars() {
                if is_inside {
                    out.extend(letter.to_lowercase())
                } else {
                    out.extend(letter.to_uppercase())
                }
                is_inside = letter.is_alphanumeric() || (is_inside && "'’".contains(letter));
            }
        }
    }
    Made::Written
}

/// The last part takes all that is left, and one that is not there is NULL. Only the first reports a failure.
pub fn part<'a>(text: &'a str, split: &Split, at: usize) -> Made<'a> {
    let halves = match (&split.by, split.after.as_ref().and_then(|after| after.parse().ok())) {
        (Some(by), _) => return text.splitn(split.into.len(), by).nth(at).map_or(Made::Null, Made::Text),
        _ if text.trim().is_empty() => return Made::Null,
        (None, Some(count)) => Some(text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))),
        (None, None) => names::split_surname(text),
    };
    match (halves, at) {
        (None, 0) => Made::Failed("is no Chinese name with a surname".to_owned()),
        (Some((first, _)), 0) => Made::Text(first),
        (Some((_, rest)), _) if !rest.is_empty() => Made::Text(rest),
        _ => Made::Null,
    }
}

/// NULLs are left out, and if all are NULL so is the result.
pub fn join(types: Vec<Type>, with: String) -> Kernel {
    Box::new(move |inputs, rows, _| {
        let texts = inputs.iter().zip(&types).map(|(array, ty)| as_text(array, *ty)).collect::<Result<Vec<_>>>()?;
        let joined = |row| {
            let parts: Vec<_> =
                texts.iter().filter(|texts| texts.is_valid(row)).map(|texts| texts.value(row)).collect();
            (!parts.is_empty()).then(|| parts.join(&with))
        };
        Ok(Arc::new((0..rows).map(joined).collect::<StringArray>()))
    })
}
