//! A flag file: the sender's word that a data file is whole, and what is in it.

use std::path::{Path, PathBuf};

use chrono::NaiveDate;
use sha2::Digest;
use towpath_core::text::{shown, times};
use towpath_core::{Context, Error, Result};

use crate::{FileOptions, Kind, disk};

/// What a sender knows of a load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sending {
    pub date: NaiveDate,
    pub is_full: bool,
}

/// An empty one says only that the data is whole.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Flag {
    pub date: Option<NaiveDate>,
    pub rows: Option<u64>,
    pub is_full: Option<bool>,
    file: Option<String>,
    size: Option<u64>,
    checksum: Option<String>,
}

fn checksum<D: Digest>(path: &Path) -> Result<String> {
    let mut sum = D::new();
    disk::each_piece(path, |piece| sum.update(piece)).map(|()| hex::encode(sum.finalize()))
}

fn date(text: &str) -> Option<NaiveDate> {
    let day = || NaiveDate::from_epoch_days(times::parse_moment(text.as_bytes(), None)?.whole_day()?);
    NaiveDate::parse_from_str(text, "%Y%m%d").ok().filter(|_| text.len() == 8).or_else(day)
}

impl Flag {
    /// Beside the data, by a template in which `{name}` is the data's name and `{stem}` that without its endings.
    pub fn path(data: &Path, template: &str) -> PathBuf {
        let name = data.file_name().unwrap_or_default().to_string_lossy();
        data.with_file_name(template.replace("{name}", &name).replace("{stem}", &Kind::of(data).stem))
    }

    /// The flag file and its text, if the options ask for one. `written` is to become `data`.
    pub fn for_sent(
        data: &Path,
        written: &Path,
        rows: u64,
        options: &FileOptions,
    ) -> Result<Option<(PathBuf, String)>> {
        let Some(template) = &options.flag_file else { return Ok(None) };
        let size = written.metadata().context(|| format!("cannot read {}", written.display()))?.len();
        let name = data.file_name().unwrap_or_default().display();
        let mut text =
            format!("file={name}\nsize={size}\nrows={rows}\nsha256={}\n", checksum::<sha2::Sha256>(written)?);
        text.extend(options.sending.map(|Sending { date, is_full }| {
            format!("date={date}\nkind={}\n", if is_full { "full" } else { "incremental" })
        }));
        Ok(Some((Self::path(data, template), text)))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let lines: Vec<_> =
            text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        let (text, mut flag) = (&lines.join("\n"), Self::default());
        if text.starts_with('{') {
            let members: serde_json::Map<_, _> = serde_json::from_str(text).context(|| "it is not valid JSON")?;
            members.iter().try_for_each(|(key, value)| flag.set(key, value.to_string().trim_matches('"')))?;
        } else if text.contains(['=', ':', '：']) {
            for line in lines {
                let pair = line
                    .split_once(['=', ':', '：'])
                    .ok_or_else(|| Error::failed(format!("{} is no key and value", shown(line))))?;
                flag.set(pair.0.trim(), pair.1.trim().trim_matches('"'))?;
            }
        } else {
            // One line, as banks and md5sum write it. Of its plain numbers, the first is the size and the second the rows.
            let mut numbers = ["size", "rows", "date"].into_iter();
            for word in text
                .split(|letter: char| letter.is_whitespace() || "|,;".contains(letter))
                .filter(|word| !word.is_empty())
            {
                let key = match word.len() {
                    32 | 64 if word.bytes().all(|byte| byte.is_ascii_hexdigit()) => "checksum",
                    _ if word.bytes().all(|byte| byte.is_ascii_digit()) => numbers.next().unwrap_or(word),
                    _ if date(word).is_some() => "date",
                    _ if Self::default().set("kind", word).is_ok() => "kind",
                    _ if word.contains('.') => "file",
                    _ if ["ok", "done"].iter().any(|known| word.eq_ignore_ascii_case(known)) => continue,
                    _ => word,
                };
                flag.set(key, word.trim_start_matches('*'))?;
            }
        }
        Ok(flag)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let wrong = || Error::failed(format!("`{key}` cannot be {}", shown(value)));
        match key.to_lowercase().replace(['_', '-', ' '], "").as_str() {
            "file" | "filename" | "name" => {
                self.file = Some(value.rsplit(['/', '\\']).next().unwrap_or(value).to_owned())
            }
            "date" | "datadate" => self.date = Some(date(value).ok_or_else(wrong)?),
            "size" | "filesize" | "bytes" => self.size = Some(value.parse().map_err(|_| wrong())?),
            "rows" | "rowcount" | "records" | "count" => self.rows = Some(value.parse().map_err(|_| wrong())?),
            "md5" | "sha256" | "checksum" if matches!(value.len(), 32 | 64) => {
                self.checksum = Some(value.to_lowercase())
            }
            "md5" | "sha256" | "checksum" => return Err(wrong()),
            "kind" | "type" | "mode" => {
                self.is_full = Some(match value.to_lowercase().as_str() {
                    "full" | "all" | "f" | "全量" => true,
                    "incremental" | "inc" | "add" | "i" | "增量" => false,
                    _ => return Err(wrong()),
                });
            }
            // One that was meant to be checked must not pass unchecked.
            _ => {
                return Err(Error::failed(format!("it has the unknown key {}", shown(key))).hint(
                    "the keys are file, date, size, rows, md5, sha256 and kind; a line that starts with # is a comment",
                ));
            }
        }
        Ok(())
    }

    /// All but the rows and the date. `data` is a local file.
    pub fn check(&self, data: &Path, size: u64) -> Result<()> {
        let name = data.file_name().unwrap_or_default().to_string_lossy();
        self.file.as_ref().map_or(Ok(()), |file| agree("name", &file.as_str(), &&*name))?;
        self.size.map_or(Ok(()), |own| agree("size", &own, &size))?;
        match &self.checksum {
            Some(own) if own.len() == 32 => agree("MD5", own, &checksum::<md5::Md5>(data)?),
            Some(own) => agree("SHA-256", own, &checksum::<sha2::Sha256>(data)?),
            None => Ok(()),
        }
    }
}

pub fn agree<T: PartialEq + std::fmt::Display>(what: &str, flagged: &T, found: &T) -> Result<()> {
    let error = || {
        Error::failed(format!("its {what} is {found}, and its flag file says {flagged}"))
            .hint("have both files sent again")
    };
    (flagged == found).then_some(()).ok_or_else(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_says_the_same() {
        let expected = Flag::parse("file=a.csv\nsize=12\nrows=3\ndate=2026-01-31\nkind=full\n").unwrap();
        assert_eq!((expected.size, expected.rows, expected.is_full), (Some(12), Some(3), Some(true)));
        for text in [
            "# sent: today\na.csv 12 3 20260131 F",
            "a.csv|12|3|2026-01-31|全量|\r\n",
            "# sent at 02:00\r\nFILE_NAME : a.csv\r\nSize: 12\r\nRows：3\r\nDATA_DATE=20260131\r\nType=ALL",
            r#"{"file": "a.csv", "size": 12, "rows": 3, "date": "2026-01-31", "kind": "full"}"#,
        ] {
            assert_eq!(Flag::parse(text).unwrap(), expected, "{text}");
        }
        assert!(Flag::parse("row=3").is_err() && Flag::parse("a.csv 1 2 20260131 4").is_err());
    }
}
