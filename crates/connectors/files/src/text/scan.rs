//! Cuts text files into splits of whole records. Only the cutting is serial; all cores parse.

use std::io::Read;
use std::path::PathBuf;
use std::sync::OnceLock;

use parking_lot::Mutex;
use towpath_core::{Changes, Emit, Error, Result, Scan, ScanRequest, Split};

use super::{Records, as_text, check_length, count_lines, read_more};
use crate::FileOptions;

/// A split becomes a row group in Parquet, so a large file has large ones.
const SPLIT_BYTES: std::ops::RangeInclusive<usize> = 1 << 20..=16 << 20;
const DATABASE_SPLIT_BYTES: usize = 4 << 20;

pub struct TextScan {
    files: Vec<(PathBuf, OnceLock<Box<dyn Records>>)>,
    options: FileOptions,
    request: ScanRequest,
    split_bytes: usize,
    readers: usize,
    cutter: Mutex<Cutter>,
}

#[derive(Default)]
struct Cutter {
    file: usize,
    rest: Option<Box<dyn Read + Send>>,
    /// The start of a record that the last split did not hold whole.
    carried: Vec<u8>,
    line: u64,
}

impl TextScan {
    pub fn new(paths: Vec<PathBuf>, options: FileOptions, request: ScanRequest) -> Self {
        let bytes: usize = paths.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len() as usize).sum();
        let largest = if request.bound_for.is_some() { DATABASE_SPLIT_BYTES } else { *SPLIT_BYTES.end() };
        let split_bytes = (bytes / (request.workers * 4)).clamp(*SPLIT_BYTES.start(), largest);
        let readers = (bytes / (split_bytes / 4)).clamp(1, request.workers);
        let files = paths.into_iter().map(|path| (path, OnceLock::new())).collect();
        Self { files, options, request, split_bytes, readers, cutter: Mutex::default() }
    }

    /// Takes the next split from the open file.
    fn cut(&self, cutter: &mut Cutter, mut rest: Box<dyn Read + Send>, records: &dyn Records) -> Result<Split> {
        let (file, first_line, mut bytes) = (cutter.file, cutter.line, std::mem::take(&mut cutter.carried));
        loop {
            let wanted = self.split_bytes.max(bytes.len());
            if read_more(&mut rest, &mut bytes, wanted)? {
                records.check_end(&bytes)?;
                cutter.file += 1;
                break;
            }
            match records.whole(&bytes) {
                0 => check_length(bytes.len(), first_line)?,
                whole => {
                    (cutter.carried, cutter.rest) = (bytes.split_off(whole), Some(rest));
                    cutter.line += count_lines(&bytes, records.line_end());
                    break;
                }
            }
        }
        Ok(Split::Text { file, first_line, bytes })
    }

    /// Names the file in an error, where the table's name does not already.
    fn blame(&self, file: usize, error: Error) -> Error {
        if self.files.len() > 1 { error.about(self.files[file].0.display()) } else { error }
    }
}

impl Scan for TextScan {
    fn readers(&self) -> usize {
        self.readers
    }

    fn next_split(&self) -> Result<Option<Split>> {
        let cutter = &mut *self.cutter.lock();
        let file = cutter.file;
        let Some((path, records)) = self.files.get(file) else { return Ok(None) };
        let (rest, records) = match (cutter.rest.take(), records.get()) {
            (Some(rest), Some(records)) => (rest, records),
            (None, Some(_)) => return Err(Error::cancelled()),
            (_, None) => {
                let opened = super::open(path, self.options.format_of(path)?, &self.options)?;
                (cutter.carried, cutter.line) = (opened.start, opened.line);
                (opened.rest, records.get_or_init(|| opened.records))
            }
        };
        self.cut(cutter, rest, &**records).map(Some).map_err(|error| self.blame(file, error))
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        let Split::Text { file, first_line, bytes } = split else { unreachable!("a text scan makes only text") };
        let (path, records) = &self.files[file];
        let records = records.get().expect("a file is opened before it is cut");
        let name = (self.files.len() > 1).then(|| towpath_core::without_scratch(&path.display().to_string()));
        let mut emit = |changes| emit(Changes { file: name.clone(), ..changes });
        let text = as_text(&bytes, first_line, &self.options);
        text.and_then(|text| records.read(text, first_line, &self.request, &mut emit))
            .map_err(|error| self.blame(file, error))
    }
}
