//! A folder in any place, as Hadoop's tools look at one.

use std::path::{Path, PathBuf};

use towpath_core::{Error, Result};
use towpath_places::{Address, Expecting, Site};

/// A URL or a path, and any parameters that follow the path in a URL.
#[derive(Clone)]
pub struct Folder {
    pub path: String,
    pub parameters: String,
}

/// A name, and its size unless it is a folder's.
type Listed = (String, Option<u64>);

impl Folder {
    pub fn new(path: &str) -> Self {
        let (path, parameters) = path.split_at(
            path.find('?')
                .filter(|_| path.contains("://") && path.rsplit('?').next().is_some_and(|own| own.contains('=')))
                .unwrap_or(path.len()),
        );
        Self { path: path.trim_end_matches('/').to_owned(), parameters: parameters.to_owned() }
    }

    /// As a connection has it.
    pub fn url(&self) -> String {
        format!("{}/{}", self.path, self.parameters)
    }

    pub fn join(&self, name: &str) -> Self {
        Self { path: format!("{}/{name}", self.path), ..self.clone() }
    }

    /// The folder that it is in, and its name.
    pub fn split(&self) -> (Self, &str) {
        let (path, name) = self.path.rsplit_once('/').unwrap_or((".", &self.path));
        (Self { path: path.to_owned(), ..self.clone() }, name)
    }

    fn open(&self) -> Result<(Site, PathBuf)> {
        match Address::parse(&self.url()).transpose()? {
            Some((server, path)) => Site::open(Some(&server), &path),
            None => Site::open(None, Path::new(&self.url())),
        }
    }

    /// What Hadoop sees in it. `None` if it is not there.
    pub fn list(&self) -> Result<Option<Vec<Listed>>> {
        let (site, path) = self.open()?;
        let visible = |entries: Vec<towpath_places::Entry>| {
            let entries = entries.into_iter().filter(|entry| !entry.name.starts_with(['.', '_']));
            entries.map(|entry| (entry.name, entry.stamp.map(|stamp| stamp.size))).collect()
        };
        Ok(site.list(&path)?.map(visible))
    }

    /// The contents of the small file at this path.
    pub fn text(&self) -> Result<String> {
        let (folder, name) = self.split();
        let (site, path) = folder.open()?;
        let bytes =
            site.read(&path.join(name))?.ok_or_else(|| Error::usage(format!("there is no file {}", self.path)))?;
        String::from_utf8(bytes).map_err(|_| Error::usage(format!("{} is not UTF-8", self.path)))
    }

    pub fn touch(&self, name: &str) -> Result<()> {
        let (site, path) = self.open()?;
        site.write(&path.join(name), b"", Expecting::Anything)
    }

    /// The files that it stands for, if it is a file, a folder, or a pattern of either: each folder, and a pattern there.
    /// Those that are empty are left out.
    pub fn files(&self) -> Result<Vec<(Self, String)>> {
        let (parent, name) = self.split();
        let pattern = glob::Pattern::new(name).map_err(|error| Error::usage(format!("`{name}`: {}", error.msg)))?;
        let mut found = Vec::new();
        for folder in parent.folders()? {
            let (entries, mut names) = (folder.list()?.unwrap_or_default(), Vec::new());
            for (own, size) in entries.iter().filter(|(own, _)| pattern.matches(own)) {
                match size {
                    None => found.extend(folder.join(own).join("*").files()?),
                    Some(size) => names.extend((*size > 0).then_some(own)),
                }
            }
            match names[..] {
                [] => {}
                [only] => found.push((folder, only.clone())),
                // Hadoop's own marks start with an underscore.
                _ => {
                    found.push((folder, name.strip_prefix('*').map_or(name.to_owned(), |rest| format!("[!_]*{rest}"))))
                }
            }
        }
        Ok(found)
    }

    /// Those that it stands for, if it is a pattern.
    fn folders(&self) -> Result<Vec<Self>> {
        let (parent, name) = self.split();
        let Some(pattern) = glob::Pattern::new(name).ok().filter(|_| self.path.contains(['*', '?'])) else {
            return Ok(vec![self.clone()]);
        };
        let mut found = Vec::new();
        for folder in parent.folders()? {
            let entries = folder.list()?.unwrap_or_default().into_iter();
            found.extend(
                entries.filter(|(own, size)| size.is_none() && pattern.matches(own)).map(|(own, _)| folder.join(&own)),
            );
        }
        Ok(found)
    }
}
