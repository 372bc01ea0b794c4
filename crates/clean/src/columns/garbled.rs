//! Text that was decoded with the wrong encoding before it was stored.

use encoding_rs::{GBK, WINDOWS_1252};
use towpath_core::text::shown;

use crate::Garbled;
use crate::names::is_han;
use crate::values::Made;

/// What a decoder leaves where it has lost the bytes, as it is or garbled again.
const LOST: [&str; 3] = ["\u{fffd}", "锟斤拷", "ï¿½"];

/// The bytes that give this text in Latin-1 or Windows-1252.
fn western_bytes(text: &str) -> Option<Vec<u8>> {
    let byte = |letter: char| {
        u8::try_from(letter).ok().or_else(|| match WINDOWS_1252.encode(letter.encode_utf8(&mut [0; 4])) {
            (bytes, _, false) => bytes.first().copied(),
            _ => None,
        })
    };
    text.chars().map(byte).collect()
}

/// Whether GB 2312, which has the characters in everyday use, has all of a text.
fn is_everyday(text: &str) -> bool {
    let (bytes, _, is_lossy) = GBK.encode(text);
    !is_lossy
        && bytes.iter().filter(|byte| **byte >= 0xa1).count()
            == 2 * text.chars().filter(|letter| !letter.is_ascii()).count()
}

/// Undoes one wrong reading of UTF-8. Other text is hardly ever valid UTF-8 by chance, and the results that could be so are left out.
fn undo(text: &str) -> Option<String> {
    if let Some(bytes) = western_bytes(text) {
        let is_likely =
            |letter| !matches!(letter, '\u{180}'..='\u{2c5}' | '\u{2dd}'..='\u{36f}' | '\u{700}'..='\u{7ff}');
        return String::from_utf8(bytes).ok().filter(|meant| meant != text && meant.chars().all(is_likely));
    }
    let (bytes, _, is_lossy) = GBK.encode(text);
    let meant = str::from_utf8(&bytes).ok().filter(|meant| !is_lossy && is_everyday(meant))?;
    meant.chars().all(|letter| letter.is_ascii() || letter >= '\u{2000}').then(|| meant.to_owned())
}

/// Cyrillic or Big5 that was misread can look the same, so this is never certain.
fn as_gbk(text: &str) -> Option<String> {
    let bytes = western_bytes(text).filter(|bytes| bytes.windows(4).any(|run| run.iter().all(|byte| *byte >= 0xa1)))?;
    let meant = GBK.decode_without_bom_handling_and_without_replacement(&bytes)?;
    (is_everyday(&meant) && meant.chars().any(is_han)).then(|| meant.into_owned())
}

pub fn mend<'a>(text: &'a str, setting: Garbled, out: &mut String) -> Made<'a> {
    if text.is_ascii() {
        return Made::Text(text);
    }
    let certain = std::iter::successors(undo(text), |text| undo(text)).take(3).last();
    if LOST.iter().any(|mark| text.contains(mark) || certain.as_ref().is_some_and(|meant| meant.contains(mark))) {
        return Made::Failed("is garbled, and some of its characters are lost".to_owned());
    }
    *out = match (certain, as_gbk(text)) {
        (None, None) => return Made::Text(text),
        (Some(meant), _) if setting == Garbled::Find => {
            return Made::Failed(format!("is garbled, and stands for {}", shown(&meant)));
        }
        (None, Some(meant)) if setting != Garbled::Gbk => {
            return Made::Failed(format!(
                "is garbled, and may stand for {}; `garbled: gbk` takes it so",
                shown(&meant)
            ));
        }
        (Some(meant), _) | (_, Some(meant)) => meant,
    };
    Made::Written
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mended(text: &str, setting: Garbled) -> Option<String> {
        let mut out = String::new();
        match mend(text, setting, &mut out) {
            Made::Text(text) => Some(text.to_owned()),
            Made::Written => Some(out),
            _ => None,
        }
    }

    #[test]
    fn only_what_is_certain_is_repaired() {
        for (text, meant) in
            [("cafÃ©", "café"), ("ä¸Šæµ·", "上海"), ("浣犲ソ", "你好"), ("cafÃƒÂ©", "café"), ("itâ€™s", "it’s")]
        {
            assert_eq!((mended(text, Garbled::Repair).as_deref(), mended(text, Garbled::Find)), (Some(meant), None));
        }
        for text in ["café", "上海", "联通", "模", "JOSÉ®", "Größe", "São João", "Привет", "鑫淼", "¡¿Qué?!"]
        {
            assert_eq!(mended(text, Garbled::Gbk).as_deref(), Some(text));
        }
        assert_eq!(["锟斤拷", "a\u{fffd}", "ÖÐÎÄ"].map(|text| mended(text, Garbled::Repair)), [None, None, None]);
        assert_eq!(mended("ÖÐÎÄ", Garbled::Gbk).as_deref(), Some("中文"));
    }
}
