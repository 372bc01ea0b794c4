//! Data Vault 2.0. Rows are only ever inserted, and no table looks into another, so all load at once.

mod hash;
mod satellite;

use serde::Serialize;
use towpath_core::{Column, Error, Result, SOURCE, Spool, Table, TableName, Type, text};

pub use satellite::{EFFECTIVE_FROM, Satellite};

use super::held::by_key;
use super::rows::{columns, numbers, push_all, required};
use super::screen::{Rules, check_names, named};
use super::{Incoming, Pattern, Site, Written};
use hash::Nulls;

pub const LOAD_DATE: &str = "load_date";
const RECORD_SOURCE: &str = "record_source";

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Vault {
    pub part: Part,
    /// By default, the source's name.
    pub record_source: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Part {
    Hub,
    /// For each hub, the name of its hash key, and the columns with its business key.
    Link(Vec<(String, Vec<String>)>),
    Satellite(Satellite),
}

/// `NAME_hk` for `hub_NAME` or `link_NAME`.
pub fn hash_key(table: &str) -> String {
    let name = table
        .split_once('_')
        .filter(|(kind, _)| ["hub", "link", "lnk"].contains(&kind.to_lowercase().as_str()))
        .map_or(table, |(_, name)| name);
    format!("{name}_hk")
}

/// Shards share their business keys.
fn business_key(table: &Table) -> Vec<String> {
    table.key.iter().filter(|name| *name != SOURCE).cloned().collect()
}

/// Refuses settings under which stored keys would come again with other hashes.
fn check_hashed(hubs: &[(String, Vec<String>)], parts: &[String], source: &Table, site: &mut Site) -> Result<()> {
    let refuse = |what: &str, was: &[String], is: &[String]| {
        Err(Error::usage(format!(
            "the {what} of {} were ({}), and would now be ({})",
            site.to,
            was.join(", "),
            is.join(", ")
        ))
        .hint("keep them, in that order, or load into another table"))
    };
    let was = site.star.hashed.insert(site.provenance.flow.clone(), parts.to_vec());
    // A column that has left the source may have been renamed.
    if let Some(was) = was.filter(|was| was != parts && was.iter().all(|name| source.position(name).is_some())) {
        return refuse("hashed columns", &was, parts);
    }
    let Some(stored) = site.store.describe(&site.to)?.filter(|_| !(hubs.is_empty() || site.is_blank)) else {
        return Ok(());
    };
    let was: Vec<_> = stored
        .column_names()
        .filter(|name| name.ends_with("_hk") && *name != hash_key(&site.to.name))
        .map(str::to_owned)
        .collect();
    let is: Vec<_> = hubs.iter().map(|(name, _)| name.clone()).collect();
    if was == is { Ok(()) } else { refuse("hubs", &was, &is) }
}

impl Vault {
    fn record_sources(
        &self,
        rows: &arrow::array::RecordBatch,
        table: &Table,
        site_source: &str,
    ) -> Result<arrow::array::ArrayRef> {
        match table.position(SOURCE).filter(|_| self.record_source.is_none()) {
            Some(at) => Ok(rows.column(at).clone()),
            None => {
                text::repeated(Some(self.record_source.as_deref().unwrap_or(site_source)), Type::Text, rows.num_rows())
            }
        }
    }

    /// Adds the rows whose keys are new to a hub or a link. `hubs` is empty for a hub.
    fn add(&self, hubs: &[(String, Vec<String>)], incoming: Incoming, site: &mut Site) -> Result<Written> {
        let (source, own) = (incoming.rows.table(), hash_key(&site.to.name));
        let parts =
            if hubs.is_empty() { business_key(source) } else { hubs.iter().flat_map(|(_, by)| by.clone()).collect() };
        parts.iter().try_for_each(|name| named(source, name).map(drop))?;
        check_hashed(hubs, &parts, source, site)?;
        let mut shown = if hubs.is_empty() { columns(source, &parts)? } else { Vec::new() };
        // Another source may call the business key otherwise.
        if let Some(stored) = site.store.describe(&site.to)?.filter(|_| hubs.is_empty() && !site.is_blank) {
            let names: Vec<_> =
                stored.column_names().filter(|name| ![own.as_str(), LOAD_DATE, RECORD_SOURCE].contains(name)).collect();
            if names.len() != shown.len()
                || (parts.iter().any(|name| names.contains(&name.as_str())) && names != parts && parts.len() > 1)
            {
                return Err(Error::usage(format!(
                    "the business key of {} is ({}), and this flow's key ({})",
                    site.to,
                    names.join(", "),
                    parts.join(", ")
                ))
                .hint("give `key` the same columns, in the same order"));
            }
            shown.iter_mut().zip(names).for_each(|(column, name)| name.clone_into(&mut column.name));
        }
        let keys = [Column { nullable: false, ..hash::column(&own) }]
            .into_iter()
            .chain(hubs.iter().map(|(name, _)| hash::column(name)));
        let all = keys
            .chain(shown.iter().cloned())
            .chain([required(LOAD_DATE, Type::Instant), required(RECORD_SOURCE, Type::Text)]);
        let table = Table { key: vec![own], ..Table::new(site.to.clone(), all.collect()) };
        check_names(&table, "rename one of them")?;
        let (mut rows, label) = (site.spool(table.clone()), &site.provenance.source);
        push_all(&mut rows, (0..incoming.rows.batch_count()).collect(), |&at| {
            let batch = incoming.rows.batch(at)?;
            let is_wanted: Vec<_> = towpath_core::fit::sound_rows(batch.rows.num_rows(), &batch.flaws)
                .values()
                .iter()
                .enumerate()
                .map(|(row, is_sound)| is_sound && !batch.mark(row).op.removes())
                .collect();
            let batch = batch.keep(|row| is_wanted[row])?;
            let times = (0..batch.rows.num_rows())
                .map(|row| Some(Some(batch.mark(row).commit.time).filter(|&time| time != 0).unwrap_or(incoming.time)));
            let hashes = hubs.iter().map(|(_, by)| hash::hashes(&batch.rows, source, by, Nulls::Spread));
            let shown = parts[..shown.len()].iter().map(|name| Ok(batch.rows.column(source.require(name)?).clone()));
            let stamps = [numbers(Type::Instant, times), self.record_sources(&batch.rows, source, label)];
            [hash::hashes(&batch.rows, source, &parts, Nulls::Mark)]
                .into_iter()
                .chain(hashes)
                .chain(shown)
                .chain(stamps)
                .collect()
        })?;
        let (stored, mut new) = (site.read(table.project(&[0]), Some((&rows, &table.key)))?, rows.sibling());
        by_key(&[&rows, &stored], &table.columns[..1], |held, groups| {
            let firsts = groups
                .iter()
                .filter_map(|group| if let [[first, ..], []] = held.split(group) { Some(*first) } else { None });
            held.copy(&Vec::from_iter(firsts), &mut new)
        })?;
        Ok(Written::append(new))
    }
}

impl Pattern for Vault {
    fn word(&self) -> &'static str {
        match self.part {
            Part::Hub => "hub",
            Part::Link(_) => "link",
            Part::Satellite(_) => "satellite",
        }
    }

    fn only_adds(&self) -> bool {
        !matches!(self.part, Part::Satellite(_))
    }

    fn keeps_rows(&self) -> bool {
        matches!(&self.part, Part::Satellite(own) if own.effective.is_none())
    }

    fn picks_rows(&self) -> bool {
        !self.keeps_rows()
    }

    fn is_dated(&self) -> bool {
        !self.keeps_rows()
    }

    fn counts_changes(&self) -> bool {
        self.keeps_rows()
    }

    fn telling_columns(&self) -> Vec<&str> {
        if self.only_adds() { Vec::new() } else { vec![LOAD_DATE, satellite::EFFECTIVE_FROM, satellite::IS_DELETED] }
    }

    fn current(&self, stored: Spool) -> Result<Spool> {
        if self.only_adds() { Ok(stored) } else { satellite::current(&stored) }
    }

    fn rules(&self, table: &Table) -> Result<Rules> {
        let times =
            if let Part::Satellite(own) = &self.part { Vec::from_iter(own.effective.clone()) } else { Vec::new() };
        let is_keyless = matches!(self.part, Part::Link(_));
        Ok(Rules {
            required: if is_keyless { Vec::new() } else { [&table.key[..], &times].concat() },
            times,
            is_keyless,
        })
    }

    fn load(&self, incoming: Incoming, site: &mut Site) -> Result<Vec<Written>> {
        site.star.source = super::site::Shape::of(incoming.rows.table());
        let written = match &self.part {
            Part::Hub => self.add(&[], incoming, site)?,
            Part::Link(hubs) => self.add(hubs, incoming, site)?,
            Part::Satellite(own) => own.add(self, incoming, site)?,
        };
        site.findings
            .is_some()
            .then(|| written.rows.map(|_, batch| Ok(batch)).map(|rows| site.find("missing", rows)))
            .transpose()?;
        site.star.is_torn = false;
        Ok(vec![written])
    }

    fn indexes(&self, site: &Site) -> Vec<(TableName, Vec<String>)> {
        let names = match &self.part {
            Part::Hub => Vec::new(),
            Part::Link(hubs) => hubs.iter().map(|(name, _)| name).collect(),
            Part::Satellite(own) => vec![&own.hash_key],
        };
        names.into_iter().map(|name| (site.to.clone(), vec![name.clone()])).collect()
    }
}
