//! The transactions that have been read, by the names that they have on every server of a group.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use mysql_common::packets::{BinlogDumpFlags, ComBinlogDumpGtid, GnoInterval, Sid, Tag};
use mysql_common::proto::MySerialize;

#[derive(Clone)]
pub enum Gtids {
    /// For each origin and tag, the first and last numbers of each run.
    MySql(BTreeMap<(uuid::Uuid, String), Vec<(u64, u64)>>),
    /// For each domain, the server and the number of its last transaction.
    MariaDb(BTreeMap<u32, (u32, u64)>),
}

pub enum Gtid {
    MySql(uuid::Uuid, String, u64),
    MariaDb(u32, u32, u64),
}

impl Display for Gtid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MySql(origin, tag, number) if tag.is_empty() => write!(out, "{origin}:{number}"),
            Self::MySql(origin, tag, number) => write!(out, "{origin}:{tag}:{number}"),
            Self::MariaDb(domain, server, number) => write!(out, "{domain}-{server}-{number}"),
        }
    }
}

impl Gtids {
    pub fn parse(text: &str, is_mariadb: bool) -> Option<Self> {
        let mut set = if is_mariadb { Self::MariaDb(BTreeMap::new()) } else { Self::MySql(BTreeMap::new()) };
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let Self::MySql(origins) = &mut set else {
                let [domain, server, number] = part.split('-').collect::<Vec<_>>()[..] else { return None };
                set.add(Gtid::MariaDb(domain.parse().ok()?, server.parse().ok()?, number.parse().ok()?));
                continue;
            };
            let (origin, runs) = part.split_once(':')?;
            let mut tag = "";
            for run in runs.split(':') {
                if !run.starts_with(|letter: char| letter.is_ascii_digit()) {
                    tag = run;
                    continue;
                }
                let (first, last) = run.split_once('-').unwrap_or((run, run));
                let run = Some((first.parse().ok()?, last.parse().ok()?))
                    .filter(|(first, last)| (1..=*last).contains(first) && *last < u64::MAX)?;
                insert(origins.entry((origin.parse().ok()?, tag.to_lowercase())).or_default(), run);
            }
        }
        Some(set)
    }

    pub fn add(&mut self, gtid: Gtid) {
        match (self, gtid) {
            (Self::MySql(origins), Gtid::MySql(origin, tag, number)) => {
                insert(origins.entry((origin, tag)).or_default(), (number, number))
            }
            (Self::MariaDb(domains), Gtid::MariaDb(domain, server, number)) => {
                _ = domains.insert(domain, (server, number))
            }
            _ => {}
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::MariaDb(own), Self::MariaDb(other)) => {
                other.iter().all(|(domain, last)| own.get(domain).is_some_and(|own| own.1 >= last.1))
            }
            (Self::MySql(own), Self::MySql(other)) => other.iter().all(|(origin, runs)| {
                runs.iter().all(|run| own.get(origin).into_iter().flatten().any(|own| own.0 <= run.0 && run.1 <= own.1))
            }),
            _ => false,
        }
    }

    /// MySQL's command to send all other transactions. MariaDB takes the set in a variable.
    pub fn dump_command(&self, server_id: u32) -> Option<Vec<u8>> {
        let Self::MySql(origins) = self else { return None };
        let sids = origins.iter().map(|((origin, tag), runs)| {
            let sid = Sid::new(*origin.as_bytes())
                .with_intervals(runs.iter().map(|&(first, last)| GnoInterval::new(first, last + 1)).collect());
            Tag::new(tag.clone()).into_iter().fold(sid, Sid::with_tag)
        });
        let mut command = Vec::new();
        ComBinlogDumpGtid::new(server_id)
            .with_pos(4)
            .with_flags(BinlogDumpFlags::BINLOG_THROUGH_GTID)
            .with_sids(sids.collect::<Vec<_>>())
            .serialize(&mut command);
        Some(command)
    }
}

fn insert(runs: &mut Vec<(u64, u64)>, (first, last): (u64, u64)) {
    let touching = runs.partition_point(|run| run.1 + 1 < first)..runs.partition_point(|run| run.0 <= last + 1);
    let joined =
        runs[touching.clone()].iter().fold((first, last), |joined, run| (joined.0.min(run.0), joined.1.max(run.1)));
    runs.splice(touching, [joined]);
}

impl Display for Gtids {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<String> = match self {
            Self::MariaDb(domains) => {
                domains.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}")).collect()
            }
            Self::MySql(origins) => {
                let part = |((origin, tag), runs): (&(uuid::Uuid, String), &Vec<(u64, u64)>)| {
                    let start = if tag.is_empty() { origin.to_string() } else { format!("{origin}:{tag}") };
                    runs.iter().fold(start, |text, (first, last)| format!("{text}:{first}-{last}"))
                };
                origins.iter().map(part).collect()
            }
        };
        out.write_str(&parts.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_join_when_the_gap_between_them_fills() {
        const ORIGIN: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
        let mut set = Gtids::parse(&format!("{ORIGIN}:1-3:5:9:fix:1"), false).unwrap();
        set.add(Gtid::MySql(ORIGIN.parse().unwrap(), String::new(), 4));
        assert_eq!(set.to_string(), format!("{ORIGIN}:1-5:9-9,{ORIGIN}:fix:1-1"));
    }
}
