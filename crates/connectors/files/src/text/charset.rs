//! Between a file's bytes and UTF-8. Nothing is split before it is decoded, as a byte of a GBK character may look like a separator.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use crate::{FileOptions, packing};

const BUFFER_BYTES: usize = 64 << 10;

pub fn open(path: &Path, encoding: &'static Encoding, options: &FileOptions) -> io::Result<Box<dyn Read + Send>> {
    let mut bytes = packing::open(path, options)?;
    let mut start = Vec::new();
    (&mut bytes).take(3).read_to_end(&mut start)?;
    let (encoding, mark) = Encoding::for_bom(&start).unwrap_or((encoding, 0));
    let bytes = Cursor::new(start.split_off(mark)).chain(bytes);
    if encoding == UTF_8 {
        return Ok(Box::new(bytes));
    }
    let decoder = Some(encoding.new_decoder_without_bom_handling());
    Ok(Box::new(Strict { bytes: BufReader::with_capacity(BUFFER_BYTES, bytes), decoder, decoded: Cursor::default() }))
}

/// Decodes without replacement characters. What cannot be decoded becomes a byte that UTF-8 forbids,
/// which the one check for that then finds, with its line.
struct Strict<R> {
    bytes: R,
    decoder: Option<Decoder>,
    decoded: Cursor<Vec<u8>>,
}

impl<R: BufRead> Read for Strict<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let (input, mut text) = (self.bytes.fill_buf()?, vec![0; 2 * BUFFER_BYTES]);
            let is_last = input.is_empty();
            let (result, read, written) = decoder.decode_to_utf8_without_replacement(input, &mut text, is_last);
            self.bytes.consume(read);
            text.truncate(written);
            text.extend(matches!(result, DecoderResult::Malformed(..)).then_some(0xFF));
            self.decoded = Cursor::new(text);
            self.decoder.take_if(|_| is_last);
        }
        self.decoded.read(out)
    }
}

/// From UTF-8 to a file's bytes. `None` if the encoding lacks a character.
pub fn encode<'a>(text: &'a [u8], encoding: &'static Encoding) -> Option<Cow<'a, [u8]>> {
    if encoding == UTF_8 || (encoding.is_ascii_compatible() && text.is_ascii()) {
        return Some(text.into());
    }
    let (bytes, _, is_lossy) = encoding.encode(str::from_utf8(text).ok()?);
    // Some encoders put a look-alike in place of a character that they lack.
    (!is_lossy && encoding.decode_without_bom_handling(&bytes).0.as_bytes() == text).then_some(bytes)
}
