//! Any column's name as an element's, and back, in the way of SQL/XML: a space is `_x0020_`.

pub fn escape(name: &str) -> String {
    let letters = name.char_indices().map(|(at, letter)| {
        let is_wide = letter > '\u{BF}' && letter.is_alphabetic();
        let may_follow = at > 0 && (letter.is_ascii_digit() || matches!(letter, '-' | '.'));
        let is_plain =
            letter.is_ascii_alphabetic() || is_wide || may_follow || (letter == '_' && code(&name[at..]).is_none());
        if is_plain { letter.to_string() } else { format!("_x{:04X}_", u32::from(letter)) }
    });
    letters.collect()
}

/// The character that the start of `text` spells, and the length of that.
fn code(text: &str) -> Option<(char, usize)> {
    let digits = text.strip_prefix("_x")?.split_once('_').filter(|(digits, _)| (4..=6).contains(&digits.len()))?.0;
    Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, digits.len() + 3))
}

#[inline]
pub fn unescape(name: &str, out: &mut String) {
    if !name.as_bytes().windows(2).any(|pair| pair == b"_x") {
        return out.push_str(name);
    }
    let mut rest = name;
    while let Some(first) = rest.chars().next() {
        let (letter, length) = code(rest).unwrap_or((first, first.len_utf8()));
        out.push(letter);
        rest = &rest[length..];
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_comes_back() {
        for name in ["a note", "1st", "金额(元)", "a:b", "_x0020_", "max_x", "😀"] {
            let mut back = String::new();
            super::unescape(&super::escape(name), &mut back);
            assert_eq!(back, name);
        }
    }
}
