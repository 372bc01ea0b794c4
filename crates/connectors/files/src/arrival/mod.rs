//! Which of a flow's files are whole and not yet loaded.

mod batch;
mod flag;

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use towpath_core::{Context, Error, Result, TableName, setting};
use towpath_places::{Stamp, disk};

pub use batch::{Batch, FILE};
pub use flag::{Flag, Sending};

use crate::text::charset;
use crate::{Files, Kind};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The files that a table has had, by their names from the pattern's folder.
pub type Record = BTreeMap<String, Loaded>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Loaded {
    size: u64,
    modified: i64,
    digest: String,
    /// That of its flag file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<NaiveDate>,
}

#[derive(Clone)]
pub struct Arrived {
    pub name: String,
    pub loaded: Loaded,
    pub flag: Option<Flag>,
    path: PathBuf,
    stamp: Stamp,
}

#[derive(Default)]
pub struct Arrivals {
    /// In the order of their flags' dates, and then of their names.
    pub fresh: Vec<Arrived>,
    /// Those that the table has, as they are.
    pub known: Vec<Arrived>,
    pub notes: Vec<String>,
}

/// Sleeps, and says whether to go on.
pub type Pause<'a> = &'a dyn Fn(Duration) -> bool;

impl Files {
    fn source_path(&self) -> Result<PathBuf> {
        Ok(self.file_of(&TableName::bare("file"))?.unwrap_or_default())
    }

    /// Its path from the folder that is the same on every date.
    fn name_of(&self, source: &Path, file: &Path, prefix: &str) -> String {
        let root = disk::fixed_folder(source).ancestors().nth(self.options.dated_folders).unwrap_or(Path::new(""));
        format!("{prefix}{}", file.strip_prefix(root).unwrap_or(file).display())
    }

    /// Waits as long as `wait` allows, while nothing is ready or a file lacks its flag. `date` is the business date, if the file must be of it.
    /// Each name starts with `prefix`.
    pub fn arrivals(
        &self,
        record: &Record,
        prefix: &str,
        date: Option<NaiveDate>,
        pause: Pause<'_>,
    ) -> Result<Arrivals> {
        let (source, started) = (self.source_path()?, Instant::now());
        let patience = self.options.wait.as_deref().map(setting::duration).transpose()?;
        let has_been = record
            .get(&self.name_of(&source, &source, prefix))
            .is_some_and(|loaded| loaded.date.is_none() || date.is_none() || loaded.date == date);
        let is_pattern = Self::is_pattern(&source);
        loop {
            let mut arrivals = self.look(&source, record, prefix, pause)?;
            // Yesterday's file may still stand under the one name.
            let is_old = |file: &Arrived| date.zip(file.loaded.date).is_some_and(|(wanted, own)| own < wanted);
            let is_awaited = match is_pattern {
                true => arrivals.fresh.is_empty() || !arrivals.notes.is_empty(),
                false => arrivals.fresh.iter().all(is_old) && !(has_been && arrivals.notes.is_empty()),
            };
            if is_awaited && patience.is_some_and(|patience| started.elapsed() < patience) && pause(LOOK_EVERY) {
                continue;
            }
            for file in arrivals.fresh.iter().chain(&arrivals.known).filter(|_| !is_pattern) {
                let dates = file
                    .loaded
                    .date
                    .zip(date)
                    .filter(|(own, wanted)| own != wanted && !(has_been && arrivals.fresh.is_empty()));
                dates.map_or(Ok(()), |(own, wanted)| {
                    let error = Error::failed(format!(
                        "the flag file of {} is of {own}, and the business date is {wanted}",
                        file.path.display()
                    ));
                    Err(error.hint(format!("`--date {own}` loads it")))
                })?;
            }
            if is_awaited
                && arrivals.fresh.is_empty()
                && (!is_pattern || (patience.is_some() && !arrivals.notes.is_empty()))
            {
                let waited =
                    self.options.wait.as_ref().map(|wait| format!(", after a wait of {wait}")).unwrap_or_default();
                return Err(Error::failed(
                    arrivals.notes.pop().unwrap_or_else(|| format!("there is no file {}", source.display())) + &waited,
                ));
            }
            return Ok(arrivals);
        }
    }

    fn look(&self, source: &Path, record: &Record, prefix: &str, pause: Pause<'_>) -> Result<Arrivals> {
        let (root, mut arrivals) = (disk::fixed_folder(source), Arrivals::default());
        let mut files = self.stored(&TableName::bare("file"))?;
        if files.is_empty() && Self::is_pattern(source) && self.site.list(&root.join("."))?.is_none() {
            return Err(Error::failed(format!("there is no folder {}", root.display())));
        }
        let flags: HashSet<_> = self
            .options
            .flag_file
            .iter()
            .flat_map(|name| files.iter().map(|(path, _)| Flag::path(path, name)))
            .collect();
        let archive = self.options.archive.as_ref().map(|folder| self.site.resolve(root, folder));
        files.retain(|(path, _)| {
            !flags.contains(path)
                && (path == source || !disk::is_unfinished(path))
                && archive.as_ref().is_none_or(|archive| !path.starts_with(archive))
        });
        let mut unseen = Vec::new();
        for (path, stamp) in files {
            let name = self.name_of(source, &path, prefix);
            match record.get(&name).filter(|known| (known.size, known.modified) == (stamp.size, stamp.modified)) {
                Some(known) => arrivals.known.push(Arrived { name, loaded: known.clone(), flag: None, path, stamp }),
                None => unseen.push((name, path, stamp)),
            }
        }
        // A flag file says by itself that the data is whole.
        let settle = self.options.settle.as_deref().map(setting::duration).transpose()?.or(self
            .options
            .flag_file
            .as_ref()
            .map(|_| Duration::ZERO));
        if !pause(self.site.time_to_settle(unseen.iter().map(|(_, _, stamp)| *stamp), settle)) {
            return Ok(arrivals);
        }
        for (name, path, stamp) in unseen {
            let flag =
                self.options.flag_file.as_ref().map(|template| self.flag(&Flag::path(&path, template))).transpose()?;
            if flag == Some(None) {
                arrivals.notes.push(format!("{name} has no flag file yet"));
                continue;
            }
            if self.site.stat(&path)? != Some(stamp) {
                arrivals.notes.push(format!("{name} is still being written"));
                continue;
            }
            let (flag, mut digest) = (flag.flatten(), xxhash_rust::xxh3::Xxh3::new());
            self.site.fetch_known(&path, Some(stamp))?;
            disk::each_piece(&path, |piece| digest.update(piece))?;
            let date = flag.as_ref().and_then(|flag| flag.date);
            let loaded = Loaded {
                size: stamp.size,
                modified: stamp.modified,
                digest: format!("{:016x}", digest.digest()),
                date,
            };
            let is_same = record.get(&name).is_some_and(|known| known.digest == loaded.digest && known.date == date);
            if let Some(template) = self.options.flag_file.as_ref().filter(|_| !is_same && record.contains_key(&name))
                && self.site.stat(&Flag::path(&path, template))?.is_none_or(|flag| flag.modified < stamp.modified)
            {
                arrivals.notes.push(format!("{name} has changed, and has no new flag file yet"));
                continue;
            }
            if is_same { &mut arrivals.known } else { &mut arrivals.fresh }.push(Arrived {
                name,
                loaded,
                flag,
                path,
                stamp,
            });
        }
        arrivals.fresh.sort_by_key(|file| file.loaded.date);
        Ok(arrivals)
    }

    fn flag(&self, path: &Path) -> Result<Option<Flag>> {
        self.site.forget(path);
        let read = |_| {
            let mut text = String::new();
            let file = charset::open(path, self.options.encoding()?, &self.options);
            file.and_then(|file| file.take(1 << 20).read_to_string(&mut text)).context(|| "cannot be read")?;
            Flag::parse(&text)
        };
        self.site.fetch(path)?.map(read).transpose().map_err(|error| error.about(path.display()))
    }

    /// Moves loaded files to the `archive`, if there is one. None replaces an earlier one there.
    pub fn put_away(&self, files: &[Arrived]) -> Result<()> {
        files.iter().for_each(|file| self.site.forget(&file.path));
        let Some(folder) = &self.options.archive else { return Ok(()) };
        let source = self.source_path()?;
        let root = disk::fixed_folder(&source);
        let folder = self.site.resolve(root, folder);
        for Arrived { path, stamp, loaded, .. } in files {
            if self.site.stat(path)? != Some(*stamp) {
                continue;
            }
            let mut kept = folder.join(path.strip_prefix(root).unwrap_or(path));
            if self.site.stat(&kept)?.is_some() {
                let (file, stem) =
                    (kept.file_name().unwrap_or_default().to_string_lossy().into_owned(), Kind::of(&kept).stem);
                kept.set_file_name(file.replacen(&stem, &format!("{stem}.{}", loaded.digest), 1));
            }
            // The flag goes first: left behind, it would vouch for the next file of that name.
            if let Some(template) = &self.options.flag_file {
                let flag = Flag::path(path, template);
                self.site.stat(&flag)?.map(|_| self.site.rename(&flag, &Flag::path(&kept, template))).transpose()?;
            }
            self.site.rename(path, &kept)?;
        }
        Ok(())
    }
}
