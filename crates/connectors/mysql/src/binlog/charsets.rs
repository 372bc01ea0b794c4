//! Text in any character set, as UTF-8. The server is asked what each character is, so a snapshot cannot differ.

use std::collections::HashMap;

use towpath_core::Result;
use towpath_sql::{Pool, Session};

use crate::ddl::Spelling;
use crate::dialect::MySql;

pub struct Charsets<'a> {
    pool: &'a Pool<MySql>,
    known: Vec<Charset>,
}

struct Charset {
    name: String,
    /// The length of a character, from its first two bytes.
    width: fn(u8, u8) -> usize,
    has_ascii: bool,
    /// By a character's length and all its bytes but the last: the UTF-8 for each last byte.
    pages: HashMap<(usize, u32), Vec<Vec<u8>>>,
}

/// A character set other than UTF-8.
#[derive(Clone, Copy)]
pub struct CharsetId(usize);

pub fn charset_of(collation: &str) -> &str {
    match collation.split('_').next().unwrap_or_default() {
        "utf8" => "utf8mb3",
        charset => charset,
    }
}

impl<'a> Charsets<'a> {
    pub fn new(pool: &'a Pool<MySql>) -> Self {
        Self { pool, known: Vec::new() }
    }

    /// `None` if text of this collation needs no converting.
    pub fn of(&mut self, collation: &str) -> Option<CharsetId> {
        let name = Some(charset_of(collation)).filter(|name| !["", "utf8mb3", "utf8mb4", "binary"].contains(name))?;
        let at = self.known.iter().position(|known| known.name == name).unwrap_or_else(|| {
            let width: fn(u8, u8) -> usize = match name {
                "gbk" | "gb2312" | "big5" | "euckr" => |first, _| 1 + usize::from(first > 0x80),
                "gb18030" => {
                    |first, second| if first < 0x81 { 1 } else { 2 + 2 * usize::from(second.is_ascii_digit()) }
                }
                "sjis" | "cp932" => |first, _| 1 + usize::from(matches!(first, 0x81..=0x9F | 0xE0..)),
                "ujis" | "eucjpms" => |first, _| 1 + usize::from(first >= 0x8E) + usize::from(first == 0x8F),
                "ucs2" => |_, _| 2,
                "utf16" => |first, _| if first & 0xFC == 0xD8 { 4 } else { 2 },
                "utf16le" => |_, second| if second & 0xFC == 0xD8 { 4 } else { 2 },
                "utf32" => |_, _| 4,
                _ => |_, _| 1,
            };
            let has_ascii = width(b'a', b'a') == 1 && name != "swe7";
            self.known.push(Charset { name: name.to_owned(), width, has_ascii, pages: HashMap::new() });
            self.known.len() - 1
        });
        Some(CharsetId(at))
    }

    pub fn convert(&mut self, CharsetId(at): CharsetId, mut text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let charset = &mut self.known[at];
        loop {
            let plain = if charset.has_ascii { text.iter().take_while(|byte| byte.is_ascii()).count() } else { 0 };
            out.extend_from_slice(&text[..plain]);
            text = &text[plain..];
            let Some(&first) = text.first() else { return Ok(()) };
            let letter;
            (letter, text) = text.split_at((charset.width)(first, text.get(1).copied().unwrap_or(0)).min(text.len()));
            let (start, last) = letter.split_at(letter.len() - 1);
            let page = (start.len(), start.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte)));
            if !charset.pages.contains_key(&page) {
                let (start, name) = (hex::encode(start), &charset.name);
                let ask =
                    |last| format!("HEX(CONVERT(CONVERT(UNHEX('{start}{last:02x}') USING {name}) USING utf8mb4))");
                let letters = self
                    .pool
                    .lease()?
                    .query(&format!("SELECT {}", (0..=u8::MAX).map(ask).collect::<Vec<_>>().join(", ")))?;
                let decode =
                    |digits: &String| hex::decode(digits).ok().filter(|bytes| !bytes.is_empty()).unwrap_or(b"?".into());
                charset.pages.insert(page, letters.concat().iter().map(decode).collect());
            }
            out.extend_from_slice(&charset.pages[&page][usize::from(last[0])]);
        }
    }

    /// A statement that a client with the collation of this number sent.
    pub fn statement(&mut self, text: &[u8], collation: u16) -> Result<String> {
        let sql = format!("SELECT character_set_name FROM information_schema.collations WHERE id = {collation}");
        let charset = if text.is_ascii() { None } else { self.pool.lease()?.value(&sql)? };
        let mut converted = Vec::new();
        match charset.and_then(|name| self.of(&name)) {
            Some(id) => self.convert(id, text, &mut converted)?,
            None => converted.extend_from_slice(text),
        }
        Ok(String::from_utf8_lossy(&converted).into_owned())
    }

    /// The collation that a definition asks for, where `inherited` would apply otherwise.
    pub fn collation(&self, Spelling { charset, collation }: &Spelling, inherited: &str) -> Result<String> {
        let charset = charset.as_deref().filter(|name| *name != "default").map(charset_of);
        Ok(match (charset, collation.as_deref().filter(|name| *name != "default")) {
            // MariaDB's newer collations go with any character set.
            (_, Some(name)) if name.starts_with("uca") => {
                format!("{}_{name}", charset.unwrap_or(charset_of(inherited)))
            }
            (_, Some(name)) => name.to_owned(),
            (None, None) => inherited.to_owned(),
            (Some(charset), None) => {
                let listed = self.pool.lease()?.query("SHOW CHARACTER SET")?;
                listed
                    .into_iter()
                    .find(|row| charset_of(&row[0]) == charset)
                    .map_or(inherited.to_owned(), |row| row[2].clone())
            }
        })
    }
}
