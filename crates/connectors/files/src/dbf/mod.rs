//! dBASE III and IV and FoxPro tables. Numbers are read from their digits, where libraries go through a float.

mod memo;
mod write;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};
use towpath_core::text::times::{self, DAY};
use towpath_core::{
    BatchBuilder, Column, ColumnBuilder, Context, Emit, Error, Flaw, Result, ScanRequest, Split, Table, Type, text,
};

use memo::Memos;
pub use write::DbfEncoder;

use crate::csv::header::unique_names;
use crate::pieces::{self, Reader};
use crate::shared_file::SharedFile;
use crate::{FileOptions, options};

const SPLIT_BYTES: usize = 8 << 20;
const JULIAN_1970: i64 = 2_440_588;

/// The header's marks for the code pages that we have. A page's first mark is the one that we write.
const MARKS: [(&[u8], &str); 14] = [
    (&[0x7A, 0x4D], "gbk"),
    (&[0x78, 0x4F], "big5"),
    (&[0x7B, 0x13], "shift_jis"),
    (&[0x79, 0x4E], "euc-kr"),
    (&[0x7C, 0x50], "windows-874"),
    (&[0x03, 0x58, 0x59], "windows-1252"),
    (&[0xC8], "windows-1250"),
    (&[0xC9], "windows-1251"),
    (&[0xCA], "windows-1254"),
    (&[0xCB], "windows-1253"),
    (&[0xCC], "windows-1257"),
    (&[0x7D], "windows-1255"),
    (&[0x7E], "windows-1256"),
    (&[0x65, 0x26], "ibm866"),
];

struct Field {
    kind: u8,
    bytes: std::ops::Range<usize>,
    /// Its bits in the record's hidden flags: that it is shorter than its width, and that it is NULL.
    short_bit: Option<usize>,
    null_bit: Option<usize>,
}

pub struct DbfFile {
    file: SharedFile,
    table: Table,
    fields: Vec<Field>,
    /// Where a record has its hidden flags.
    flags: usize,
    records: usize,
    start: u64,
    width: usize,
    pub encoding: &'static Encoding,
    pub is_ours: bool,
    memos: Option<Memos>,
}

/// The file of the same name with another ending, in either case.
fn namesake(path: &Path, ending: &str) -> Option<PathBuf> {
    [ending.to_owned(), ending.to_uppercase()]
        .into_iter()
        .map(|ending| path.with_extension(ending))
        .find(|path| path.is_file())
}

/// The endings of the files that may belong to a table.
pub const COMPANIONS: [&str; 3] = ["dbt", "fpt", "cpg"];

fn code_page_file(path: &Path) -> Option<&'static Encoding> {
    namesake(path, "cpg").and_then(|path| std::fs::read_to_string(path).ok()).and_then(|page| {
        let page = page.trim().to_lowercase();
        let label = match page.trim_start_matches(|letter: char| letter.is_alphabetic() || letter == ' ') {
            "936" => "gbk".to_owned(),
            "950" => "big5".to_owned(),
            "932" => "shift_jis".to_owned(),
            "949" => "euc-kr".to_owned(),
            "65001" => "utf-8".to_owned(),
            number if number.starts_with("125") => format!("windows-{number}"),
            _ => page,
        };
        options::encoding(&label).ok()
    })
}

/// A `.cpg` file stays when its table is written anew, and readers believe it.
pub fn follow_code_page_file(path: &Path, options: &mut FileOptions) -> Result<()> {
    let Some(beside) = code_page_file(path) else { return Ok(()) };
    options.encoding.get_or_insert_with(|| beside.name().to_owned());
    if options.encoding()? == beside {
        Ok(())
    } else {
        Err(Error::failed(format!("the .cpg file beside {} says {}", path.display(), beside.name()))
            .hint("remove it, or write in that encoding"))
    }
}

fn encoding(path: &Path, mark: u8, options: &FileOptions) -> Result<&'static Encoding> {
    let marked = MARKS.iter().find(|(marks, _)| marks.contains(&mark)).map(|(_, label)| options::encoding(label));
    if options.encoding.is_some() {
        options.encoding()
    } else {
        code_page_file(path).map(Ok).or(marked).unwrap_or(Ok(UTF_8))
    }
}

impl DbfFile {
    pub fn open(path: &Path, options: &FileOptions) -> Result<Self> {
        let (foreign, mut head) = (|| Error::failed("this is no dBASE III, dBASE IV or FoxPro table"), Vec::new());
        File::open(path).and_then(|file| file.take(1 << 16).read_to_end(&mut head)).context(|| "cannot be read")?;
        let number = |at: usize, bytes: usize| {
            Some(head.get(at..at + bytes)?.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
        };
        let ((records, start), width) =
            number(4, 4).zip(number(8, 2)).zip(number(10, 2)).filter(|_| head[0] & 7 != 4).ok_or_else(foreign)?;
        let described = head.get(32..start).ok_or_else(foreign)?.chunks_exact(32).take_while(|field| field[0] != 0x0D);
        let (encoding, is_visual) = (encoding(path, head[29], options)?, matches!(head[0], 0x30..=0x32));
        let (mut names, mut types, mut fields) = (Vec::new(), Vec::new(), Vec::new());
        let (mut end, mut flags, mut bits) = (1, 0, 0..);
        // Clipper keeps a long text's high byte where a number has its decimals.
        let is_clipper = described.clone().map(|field| usize::from(field[16])).sum::<usize>() + 256 <= width;
        for field in described {
            let (kind, decimals) = (field[11], field[17]);
            let length =
                usize::from(field[16]) + if kind == b'C' && is_clipper { 256 * usize::from(decimals) } else { 0 };
            let bytes = end..end + length;
            end += length;
            let name = field[..11].split(|&byte| byte == 0).next().unwrap_or_default();
            types.push(match (kind, length) {
                (b'0', _) => {
                    flags = bytes.start;
                    continue;
                }
                (b'C' | b'M' | b'V', _) if is_visual && field[18] & 4 != 0 => Type::Binary,
                (b'C' | b'M' | b'V', _) => Type::Text,
                (b'N', ..=18) if decimals == 0 => Type::Int64,
                (b'N', _) => Type::decimal(length.max(18) as u32, decimals.into()),
                (b'F', _) | (b'B', 8) => Type::Float64,
                (b'D', 8) => Type::Date,
                (b'L', 1) => Type::Bool,
                (b'I', 4) => Type::Int32,
                (b'Y', 8) => Type::Decimal(19, 4),
                (b'T', 8) => Type::Timestamp,
                (b'B' | b'G' | b'P' | b'W' | b'Q', _) => Type::Binary,
                _ => return Err(foreign()),
            });
            let name = encoding.decode_without_bom_handling_and_without_replacement(name).ok_or_else(|| {
                Error::failed(format!("a column's name is not valid {}", encoding.name()))
                    .hint("set `encoding` (`--encoding`) to the file's own, such as gbk")
            })?;
            names.push(name.trim().to_owned());
            let short_bit = matches!(kind, b'V' | b'Q').then(|| bits.next()).flatten();
            fields.push(Field {
                kind,
                bytes,
                short_bit,
                null_bit: (is_visual && field[18] & 2 != 0).then(|| bits.next()).flatten(),
            });
        }
        let file = SharedFile::open(path).context(|| "cannot be read")?;
        if end > width || fields.is_empty() {
            return Err(foreign());
        }
        if file.length() < (start + records * width) as u64 {
            return Err(Error::failed(format!("the file ends before its {records} records do")));
        }
        let memos = fields.iter().any(Field::is_memo).then(|| Memos::open(path)).transpose()?;
        let columns = unique_names(&names).into_iter().zip(types).map(|(name, ty)| Column::new(name, ty)).collect();
        let table = Table { estimated_rows: Some(records as u64), ..Table::new(Default::default(), columns) };
        Ok(Self {
            file,
            table,
            fields,
            flags,
            records,
            start: start as u64,
            width,
            encoding,
            memos,
            is_ours: head.starts_with(&write::OUR_START),
        })
    }

    /// Pushes a value of the column's own type, or says why there is none.
    #[inline]
    fn push(&self, field: &Field, record: &[u8], builder: &mut ColumnBuilder) -> Result<(), String> {
        let is_set = |bit: Option<usize>| {
            bit.filter(|_| self.flags > 0)
                .is_some_and(|bit| record.get(self.flags + bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1))
        };
        let mut raw = &record[field.bytes.clone()];
        if is_set(field.short_bit) {
            raw = &raw[..raw.last().map_or(0, |&length| raw.len().min(length.into()))];
        }
        let word = |at: usize| raw[at..].first_chunk().map_or(0, |bytes| i32::from_le_bytes(*bytes));
        let long = || raw.first_chunk().map_or(0, |bytes| i64::from_le_bytes(*bytes));
        let unpadded = || &raw[..raw.iter().rposition(|&byte| byte != b' ' && byte != 0).map_or(0, |last| last + 1)];
        let wrong = |what: &str| format!("{} is no {what}", text::shown(&String::from_utf8_lossy(raw)));
        match (field.kind, builder.ty()) {
            _ if is_set(field.null_bit) => builder.push_null(),
            _ if let Some(memos) = self.memos.as_ref().filter(|_| field.is_memo()) => match memos.read(raw)? {
                Some(bytes) => self.push_bytes(&bytes, builder)?,
                None => builder.push_null(),
            },
            (b'I', _) => builder.push_i32(word(0)),
            (b'Y', _) => builder.push_decimal(long().into()),
            (b'B', _) => builder.push_f64(f64::from_bits(long() as u64)),
            (b'V' | b'Q', _) | (_, Type::Binary) => self.push_bytes(raw, builder)?,
            _ if unpadded().is_empty() => builder.push_null(),
            (b'T', _) => {
                let micros =
                    (i64::from(word(0)) - JULIAN_1970).saturating_mul(DAY).saturating_add(i64::from(word(4)) * 1000);
                builder.push_i64(
                    Some(micros).filter(|micros| times::MICROS.contains(micros)).ok_or_else(|| wrong("time"))?,
                )
            }
            (b'C', _) => self.push_bytes(unpadded(), builder)?,
            (b'L', _) if raw == b"?" => builder.push_null(),
            (b'D', _) if raw == b"00000000" => builder.push_null(),
            (b'D', _) => {
                let part = |digits: &[u8]| {
                    digits.iter().try_fold(0, |sum, &digit| Some(sum * 10 + char::from(digit).to_digit(10)?))
                };
                let day = || times::days(part(&raw[..4])?, part(&raw[4..6])?, part(&raw[6..])?);
                builder.push_i32(day().ok_or_else(|| wrong("date"))?)
            }
            (_, Type::Int64) if let Some(number) = text::numbers::parse_plain(raw.trim_ascii(), 0) => {
                builder.push_i64(number)
            }
            // GIS programs write NULL so.
            _ if raw.trim_ascii().iter().all(|&byte| byte == b'*') => builder.push_null(),
            (b'F', _) => builder.push_f64(
                str::from_utf8(unpadded())
                    .ok()
                    .and_then(|text| text.trim().parse().ok())
                    .ok_or_else(|| wrong("number"))?,
            ),
            (_, ty) => text::push(builder, unpadded(), None).ok_or_else(|| wrong(&ty.to_string()))?,
        }
        Ok(())
    }

    #[inline]
    fn push_bytes(&self, bytes: &[u8], builder: &mut ColumnBuilder) -> Result<(), String> {
        if builder.ty() == Type::Binary || bytes.is_ascii() {
            builder.push_bytes(bytes);
            return Ok(());
        }
        let text = self.encoding.decode_without_bom_handling_and_without_replacement(bytes);
        text.map(|text| builder.push_bytes(text.as_bytes())).ok_or_else(|| {
            format!("the text is not valid {}: it is cut inside a character, or `encoding` must name the file's own, such as gbk", self.encoding.name())
        })
    }
}

impl Field {
    fn is_memo(&self) -> bool {
        matches!(self.kind, b'M' | b'G' | b'P' | b'W') || (self.kind == b'B' && self.bytes.len() != 8)
    }
}

impl Reader for DbfFile {
    fn table(&self) -> &Table {
        &self.table
    }

    fn split(&self, file: usize, number: usize) -> Result<Option<Split>> {
        let step = SPLIT_BYTES / self.width;
        Ok(Some(number * step)
            .filter(|&first| first < self.records)
            .map(|first| Split::RowGroups { file, groups: first..self.records.min(first + step) }))
    }

    fn read(&self, split: Split, request: &ScanRequest, emit: Emit<'_>) -> Result<()> {
        let Split::RowGroups { groups: records, .. } = split else { unreachable!("a DBF file is cut by records") };
        let bytes = self
            .file
            .read_at(self.start + (records.start * self.width) as u64, records.len() * self.width)
            .context(|| "cannot be read")?;
        let wanted: Vec<_> = request.table.column_names().filter_map(|name| self.table.position(name)).collect();
        let own = self.table.project(&wanted);
        let mut emit = |changes: towpath_core::Changes| {
            let moved = |flaw: Flaw| Flaw {
                column: flaw.column.and_then(|at| request.table.position(&own.columns[at].name)),
                ..flaw
            };
            let adopted =
                pieces::adopt_all(&own, changes.rows.num_rows(), request, |at| Ok(changes.rows.column(at).clone()))?;
            emit(towpath_core::Changes {
                flaws: changes.flaws.into_iter().map(moved).collect(),
                lines: changes.lines,
                ..adopted
            })
        };
        let mut batch = BatchBuilder::new(&own);
        for (record, number) in bytes.chunks_exact(self.width).zip(records.start as u64 + 1..) {
            if record[0] == b'*' {
                request.findings.count("records marked as deleted skipped", 1);
                continue;
            }
            let row = batch.rows();
            for (at, (builder, &field)) in batch.columns.iter_mut().zip(&wanted).enumerate() {
                if let Err(reason) = self.push(&self.fields[field], record, builder) {
                    builder.push_null();
                    let original = Some(
                        self.encoding.decode(record[self.fields[field].bytes.clone()].trim_ascii()).0.into_owned(),
                    );
                    batch.flaws.push(Flaw { row, column: Some(at), reason, original, judged: None });
                }
            }
            batch.lines.push(number);
            if batch.end_rows(1, if self.memos.is_some() { 4096 } else { self.width }) {
                batch.flush(&mut emit)?;
            }
        }
        batch.flush(&mut emit)
    }
}
