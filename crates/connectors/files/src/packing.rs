//! gzip, bzip2, zstd and zip around a file of any format.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use towpath_core::{Context, Error, Result};
use zip::ZipArchive;
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::{Compression, FileOptions, Kind};

/// An archive may inflate to this size, or else to `max_inflation` times its own.
const ALWAYS_ALLOWED: u64 = 256 << 20;
const MAX_INFLATION: u64 = 500;
/// Half the default's time, for a few percent in size.
pub const DEFLATE_LEVEL: u8 = 3;

/// What an archive may still inflate to.
pub struct Allowance {
    left: u64,
    ratio: u64,
}

impl Allowance {
    pub fn of(archive: &File, options: &FileOptions) -> io::Result<Self> {
        let ratio = options.max_inflation.unwrap_or(MAX_INFLATION);
        Ok(Self { left: archive.metadata()?.len().saturating_mul(ratio).max(ALWAYS_ALLOWED), ratio })
    }

    pub fn spend(&mut self, bytes: usize) -> io::Result<()> {
        self.left = self.left.checked_sub(bytes as u64).ok_or_else(|| {
            io::Error::other(format!(
                "it inflates to over {} times its size; `max_inflation` sets that limit",
                self.ratio
            ))
        })?;
        Ok(())
    }
}

struct Limited<R, A>(R, A);

impl<R: Read, A: std::borrow::BorrowMut<Allowance>> Read for Limited<R, A> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(out)?;
        self.1.borrow_mut().spend(read).map(|()| read)
    }
}

/// A file's bytes, less any compression but zip.
pub fn open(path: &Path, options: &FileOptions) -> io::Result<Box<dyn Read + Send>> {
    let file = File::open(path)?;
    let allowance = Allowance::of(&file, options)?;
    Ok(match Kind::of(path).compression {
        None | Some(Compression::Zip) => Box::new(file),
        Some(Compression::Gzip) => Box::new(Limited(flate2::read::MultiGzDecoder::new(file), allowance)),
        Some(Compression::Bzip2) => Box::new(Limited(bzip2::read::MultiBzDecoder::new(file), allowance)),
        Some(Compression::Zstd) => Box::new(Limited(zstd::Decoder::new(file)?, allowance)),
    })
}

/// Whether a file must be [unpacked](unpack) before it is read. Text is inflated as it is read.
pub fn is_packed(path: &Path, options: &FileOptions) -> bool {
    Kind::of(path).compression.is_some_and(|compression| {
        compression == Compression::Zip || options.format_of(path).is_ok_and(|format| !format.is_text())
    })
}

/// Puts the data of an archive into `folder`, and returns those files.
pub fn unpack(path: &Path, folder: &Path, options: &FileOptions) -> Result<Vec<PathBuf>> {
    let doing = || format!("cannot read {}", path.display());
    let keep = |bytes: &mut dyn Read, name: &Path| {
        let kept = folder.join(name);
        std::fs::create_dir_all(crate::disk::folder_of(&kept))?;
        io::copy(bytes, &mut BufWriter::with_capacity(256 << 10, File::create_new(&kept)?)).map(|_| kept)
    };
    if Kind::of(path).compression != Some(Compression::Zip) {
        let name = Path::new(path.file_stem().unwrap_or_default());
        return Ok(vec![open(path, options).and_then(|mut bytes| keep(&mut bytes, name)).context(doing)?]);
    }
    let file = File::open(path).context(doing)?;
    let mut allowance = Allowance::of(&file, options).context(doing)?;
    let mut archive = ZipArchive::new(BufReader::new(file)).context(doing)?;
    let members = members(&mut archive, options).map_err(|error| error.about(path.display()))?;
    let wanted = chosen(&members, options).map_err(|error| error.about(path.display()))?;
    // A DBF file needs its namesakes.
    let is_needed = |name: &Path| wanted.iter().any(|own| own.with_extension("") == name.with_extension(""));
    for (at, name) in members.iter().filter(|(_, name)| is_needed(name)) {
        let mut member = Limited(archive.by_index(*at).context(doing)?, &mut allowance);
        let kept = keep(&mut member, name).context(doing)?;
        if kept.metadata().context(doing)?.len() != member.0.size() {
            return Err(Error::failed(format!("cannot unpack {} whole in {}", path.display(), folder.display())));
        }
    }
    Ok(wanted.into_iter().map(|name| folder.join(name)).collect())
}

/// The files of a zip, without what archivers add. No name leads out of a folder.
fn members(archive: &mut ZipArchive<BufReader<File>>, options: &FileOptions) -> Result<Vec<(usize, PathBuf)>> {
    let (mut members, encoding) = (Vec::new(), options.encoding()?);
    for at in 0..archive.len() {
        let member = archive.by_index_raw(at).context(|| "cannot be read")?;
        let name = match str::from_utf8(member.name_raw()) {
            Ok(name) => name.to_owned(),
            Err(_) => encoding.decode(member.name_raw()).0.into_owned(),
        };
        let parts = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | "..") && !part.contains(':'));
        let is_added = parts.clone().any(|part| part.starts_with('.') || part == "__MACOSX");
        members.extend((member.is_file() && !is_added).then(|| (at, parts.collect())));
    }
    Ok(members)
}

fn chosen<'a>(members: &'a [(usize, PathBuf)], options: &FileOptions) -> Result<Vec<&'a PathBuf>> {
    let mut names: Vec<_> = members.iter().map(|(_, name)| name).collect();
    names.sort();
    let listed = names.iter().take(10).map(|name| name.display().to_string()).collect::<Vec<_>>().join(", ");
    match &options.member {
        Some(text) => {
            let pattern = glob::Pattern::new(text).map_err(|error| Error::usage(format!("`member`: {}", error.msg)))?;
            let file_name = |name: &Path| name.file_name().unwrap_or_default().to_string_lossy().into_owned();
            names.retain(|name| pattern.matches_path(name) || pattern.matches(&file_name(name)));
        }
        None if names.len() > 1 => {
            let is_companion = |name: &Path| {
                name.extension()
                    .is_some_and(|end| crate::dbf::COMPANIONS.iter().any(|own| end.eq_ignore_ascii_case(own)))
            };
            names.retain(|name| !is_companion(name));
        }
        None => {}
    }
    match names.len() {
        1 => Ok(names),
        2.. if options.member.is_some() => Ok(names),
        _ if members.is_empty() => Err(Error::failed("it holds no file")),
        _ => Err(Error::failed(format!("it holds {listed}"))
            .hint("set `member` (`--member`) to one of those, or to a pattern such as '*.csv'")),
    }
}

pub fn count_members(path: &Path, options: &FileOptions) -> usize {
    let archive = File::open(path).ok().and_then(|file| ZipArchive::new(BufReader::new(file)).ok());
    archive.and_then(|mut archive| members(&mut archive, options).ok()).map_or(0, |members| members.len())
}

/// Compresses `bytes` into `out`. `name` is that of a zip's only member. Except in zip, such pieces may follow each other in one file.
pub fn pack<W: Write + io::Seek>(
    compression: Compression,
    name: &str,
    mut bytes: impl io::BufRead,
    out: W,
) -> io::Result<W> {
    match compression {
        Compression::Gzip => {
            let mut packed = flate2::write::GzEncoder::new(out, flate2::Compression::new(DEFLATE_LEVEL.into()));
            io::copy(&mut bytes, &mut packed).and_then(|_| packed.finish())
        }
        Compression::Bzip2 => {
            let mut packed = bzip2::write::BzEncoder::new(out, bzip2::Compression::default());
            io::copy(&mut bytes, &mut packed).and_then(|_| packed.finish())
        }
        Compression::Zstd => {
            let mut packed = zstd::Encoder::new(out, 0)?;
            packed.include_checksum(true)?;
            io::copy(&mut bytes, &mut packed).and_then(|_| packed.finish())
        }
        Compression::Zip => {
            let mut packed = ZipWriter::new(out);
            let options = SimpleFileOptions::default().compression_level(Some(DEFLATE_LEVEL.into())).large_file(true);
            packed.start_file(name, options)?;
            io::copy(&mut bytes, &mut packed).and_then(|_| Ok(packed.finish()?))
        }
    }
}
