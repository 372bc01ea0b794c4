//! Measures by groups. Each row gets its group's columns and key first, so that a group's rows can be found again.

use arrow::array::RecordBatch;
use serde::Serialize;
use towpath_core::{Changes, Column, Error, Result, Spool, Table, TableName, Type, fit, names};

use super::without_flaws;
use crate::model::held::Held;
use crate::model::mirror::{Difference, Mirror};
use crate::model::rows::{columns, ids, numbers, push_all, required, sifted};
use crate::model::screen::check_names;
use crate::model::site::Keyed;
use crate::model::{Incoming, Site, Written, hidden};

pub const GROUP_KEY: &str = "group_key";
const GROUPING_ID: &str = "grouping_id";

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Aggregate {
    pub by: Vec<By>,
    /// Each with its name, in SQL.
    pub measures: Vec<(String, String)>,
    /// For a cube, its grouping sets, as places in `by`.
    pub sets: Option<Vec<Vec<usize>>>,
    /// The dimensions of the fact that it reads.
    pub joins: Vec<Joined>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct By {
    pub name: String,
    /// A column of the source or of a dimension, `KEY.COLUMN` for that of one role, or SQL.
    pub of: String,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Joined {
    /// The fact's column, the flow that writes the dimension, its table and its key.
    pub column: String,
    pub flow: String,
    pub table: TableName,
    pub key: String,
}

impl Joined {
    /// The table with the dimension's values as the aggregate has last seen them.
    pub fn copy(&self, to: &TableName) -> TableName {
        hidden(&format!("joined_{}", &names::digest(&self.column)[..6]), to)
    }
}

pub fn group_key(id: u128) -> i64 {
    (id as u64 >> 1) as i64
}

/// Columns in the types by which their values are hashed, which a wider type does not change.
pub fn grouping_columns(columns: &[Column]) -> Vec<Column> {
    columns
        .iter()
        .map(|column| column.retyped(if matches!(column.ty, Type::Decimal(..)) { Type::Numeric } else { column.ty }))
        .collect()
}

/// The rows with the key of their group, in a first column.
fn keyed(rows: &Spool, by: &[String]) -> Result<Spool> {
    let compared = grouping_columns(&columns(rows.table(), by)?);
    rows.with_column(required(GROUP_KEY, Type::Int64), |_, batch| {
        numbers(Type::Int64, ids(batch, rows.table(), &compared)?.into_iter().map(|id| Some(group_key(id))))
    })
}

/// One dimension's key and the columns that are grouped by, under their names in the aggregate.
struct Used<'a> {
    joined: &'a Joined,
    rows: Spool,
}

impl Used<'_> {
    /// Also says whether any row has no member.
    fn attach(&self, rows: &Spool) -> Result<(Spool, bool)> {
        let (held, own) = (Held::of(&[&self.rows])?, &self.rows.table().columns);
        let keys = held.values(&own[0].name);
        let members: hashbrown::HashMap<_, _> = held.rows().filter_map(|row| Some((keys.number(row)?, row))).collect();
        let (at, mut has_orphans) = (rows.table().require(&self.joined.column)?, false);
        let mut wider = Spool::new(
            Table { columns: [&rows.table().columns[..], &own[1..]].concat(), ..rows.table().clone() },
            rows.room(),
        );
        for batch in rows.batches() {
            let batch = batch?.1;
            let keys = fit::convert(batch.rows.column(at), rows.table().columns[at].ty, Type::Int64, &mut Vec::new())?;
            let found: Vec<_> = arrow::array::AsArray::as_primitive::<arrow::datatypes::Int64Type>(&keys)
                .iter()
                .map(|key| members.get(&key?).copied())
                .collect();
            has_orphans |=
                found.iter().enumerate().any(|(row, member)| member.is_none() && !batch.mark(row).op.removes());
            let arrays = batch
                .rows
                .columns()
                .iter()
                .cloned()
                .map(Ok)
                .chain(own[1..].iter().map(|column| held.pick(column, found.iter().copied())));
            wider.push(Changes {
                rows: RecordBatch::try_new(wider.table().schema(), arrays.collect::<Result<_>>()?)?,
                ..batch
            })?;
        }
        Ok((wider, has_orphans))
    }
}

impl Aggregate {
    /// For each of `by` that is a dimension's column: the fact's key for that dimension, and the column.
    fn resolve(&self, source: &Table, site: &Site) -> Result<Vec<Option<(String, String)>>> {
        let resolve = |By { of, .. }: &By| {
            let is_name = |text: &str| text.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            let (role, name) = of.split_once('.').map_or((None, of.as_str()), |(role, name)| (Some(role), name));
            if source.position(of).is_some() || !is_name(name) || !role.is_none_or(is_name) {
                return Ok(None);
            }
            let (mut found, mut known) = (Vec::new(), Vec::from_iter(source.column_names().map(str::to_owned)));
            for joined in
                self.joins.iter().filter(|joined| role.is_none_or(|role| role.eq_ignore_ascii_case(&joined.column)))
            {
                let table = site.store.site(&joined.flow)?.store.describe(&joined.table)?.unwrap_or_default();
                found.extend(table.column(name).map(|column| (joined.column.clone(), column.name.clone())));
                known.extend(table.column_names().map(str::to_owned));
            }
            match &found[..] {
                [] => Err(Error::usage(format!("neither the rows nor their dimensions have a column `{of}`"))
                    .hint(names::suggest(name, known.iter().map(String::as_str)))),
                [_] => Ok(found.pop()),
                [(first, _), ..] => Err(Error::usage(format!("several dimensions have a column `{of}`"))
                    .hint(format!("say which, as in `{first}.{of}`"))),
            }
        };
        self.by.iter().map(resolve).collect()
    }

    /// The name that one of `by` has among the rows.
    fn inner(at: usize) -> String {
        format!("_by_{at}")
    }

    fn used(&self, site: &mut Site) -> Result<Vec<Used<'_>>> {
        let mut used = Vec::new();
        for joined in &self.joins {
            let own =
                site.star.joined.iter().enumerate().filter_map(|(at, of)| {
                    Some((at, of.as_ref().filter(|(role, _)| *role == joined.column)?.1.clone()))
                });
            let own: Vec<_> = own.collect();
            if own.is_empty() {
                continue;
            }
            let theirs = site.store.site(&joined.flow)?;
            let table = theirs.store.describe(&joined.table)?.unwrap_or_default();
            let mut names: Vec<_> = own.iter().map(|(_, name)| name.clone()).chain([joined.key.clone()]).collect();
            names.sort();
            names.dedup();
            let stored = theirs.read(Table { columns: columns(&table, &names)?, key: Vec::new(), ..table }, None)?;
            let places = [&joined.key]
                .into_iter()
                .chain(own.iter().map(|(_, name)| name))
                .map(|name| stored.table().require(name))
                .collect::<Result<Vec<_>>>()?;
            let mut table = Table {
                name: joined.copy(&site.to),
                key: vec![joined.column.clone()],
                ..stored.table().project(&places)
            };
            for (column, name) in table
                .columns
                .iter_mut()
                .zip([joined.column.clone()].into_iter().chain(own.iter().map(|(at, _)| Self::inner(*at))))
            {
                (column.name, column.nullable) = (name, true);
            }
            let mut rows = site.spool(table);
            push_all(&mut rows, (0..stored.batch_count()).collect(), |&at| {
                Ok(stored.batch(at)?.rows.project(&places)?.columns().to_vec())
            })?;
            let mark = Keyed { basis: theirs.star.life.clone(), revision: theirs.star.revision, matched: 0 };
            drop(theirs);
            site.star.keyed.insert(joined.column.clone(), mark);
            used.push(Used { joined, rows });
        }
        Ok(used)
    }

    /// Whether a dimension that it is grouped by has been written since.
    pub fn has_moved(&self, site: &Site) -> Result<bool> {
        self.joins.iter().filter_map(|joined| Some((joined, site.star.keyed.get(&joined.column)?))).try_fold(
            false,
            |has_moved, (joined, mark)| {
                let star = site.store.site(&joined.flow)?.star;
                Ok(has_moved || *mark != Keyed { basis: star.life, revision: star.revision, matched: 0 })
            },
        )
    }

    /// Leaves the rows only the columns that are needed, and gives them their groups. The stored rows whose dimensions have been
    /// restated come again, ahead of them. Returns what it then has seen of the dimensions.
    pub fn prepare(
        &self,
        incoming: &mut Incoming,
        keeps_source: bool,
        is_all: bool,
        site: &mut Site,
    ) -> Result<Vec<Written>> {
        let source = incoming.rows.table().clone();
        site.star.joined = self.resolve(&source, site)?;
        site.star.keyed.clear();
        let used = self.used(site)?;
        let own = self.by.iter().zip(&site.star.joined).filter(|(_, joined)| joined.is_none()).map(|(by, _)| &by.of);
        let sql = own
            .chain(self.measures.iter().map(|(_, sql)| sql))
            .fold(String::new(), |all, sql| all + " " + &sql.to_lowercase());
        let is_part = |letter: Option<char>| letter.is_some_and(|letter| letter.is_alphanumeric() || letter == '_');
        let is_named = |name: &str| {
            sql.match_indices(&name.to_lowercase()).any(|(at, word)| {
                !is_part(sql[..at].chars().next_back()) && !is_part(sql[at + word.len()..].chars().next())
            })
        };
        let is_needed = |&at: &usize| {
            let name = &source.columns[at].name;
            is_named(name)
                || (keeps_source && source.key.contains(name))
                || used.iter().any(|used| used.joined.column.eq_ignore_ascii_case(name))
        };
        let mut needed: Vec<_> = (0..source.columns.len()).filter(is_needed).collect();
        needed.extend(needed.is_empty().then_some(0));
        let mut rows = if keeps_source {
            incoming.rows.conformed(source.project(&needed))?
        } else {
            without_flaws(&incoming.rows)?.conformed(source.project(&needed))?
        };

        let mut written = Vec::new();
        if keeps_source {
            let (mut again, findings) = (rows.sibling(), site.findings.take());
            for Used { rows: seen, .. } in &used {
                let now = Incoming { is_whole: true, ..Incoming::changes(seen.map(|_, batch| Ok(batch))?, 0) };
                let Difference { fresh, removed, .. } = Mirror::default().difference(now, site)?;
                let mut restated = fresh.map(|_, batch| Ok(batch))?;
                restated.append(&removed)?;
                if !(incoming.is_whole || is_all) {
                    let more = site.read_among(rows.table().clone(), Some(&restated))?;
                    again.append(&sifted(&more, &again, &source.key, false)?)?;
                }

                written.extend((!restated.is_empty()).then(|| Written::merge(fresh, Some(removed))));
            }
            if is_all && !incoming.is_whole {
                again = site.read(rows.table().clone(), None)?;
            }
            site.findings = findings;
            let mut all = sifted(&again, &rows, &source.key, false)?;
            all.append(&rows)?;
            rows = all;
        }
        site.star.has_orphans &= !(is_all || incoming.is_whole);
        for used in &used {
            let has_orphans;
            (rows, has_orphans) = used.attach(&rows)?;
            site.star.has_orphans |= has_orphans;
        }
        let computed = self
            .by
            .iter()
            .enumerate()
            .filter(|(at, by)| site.star.joined[*at].is_none() && source.position(&by.of).is_none());
        let computed: String = computed.map(|(at, by)| format!(", {} as {}", by.of, Self::inner(at))).collect();
        if !computed.is_empty() {
            rows = site.store.query(&format!("select *{computed} from input"), rows)?;
            rows.set_name(source.name.clone());
            rows.set_key(source.project(&needed).key);
        }
        incoming.rows =
            if keeps_source && self.sets.is_none() { keyed(&rows, &self.inner_names(rows.table()))? } else { rows };
        Ok(written)
    }

    fn inner_names(&self, prepared: &Table) -> Vec<String> {
        let name = |(at, by): (usize, &By)| {
            prepared
                .column(&Self::inner(at))
                .or(prepared.column(&by.of))
                .map_or(by.of.clone(), |column| column.name.clone())
        };
        self.by.iter().enumerate().map(name).collect()
    }

    /// Takes prepared rows.
    pub fn compute(&self, rows: Spool, site: &Site) -> Result<Spool> {
        let (inner, has_key): (Vec<_>, _) = (
            self.inner_names(rows.table()).iter().map(|name| names::quoted(name)).collect(),
            rows.table().position(GROUP_KEY).is_some(),
        );
        let mut selected: Vec<_> =
            inner.iter().zip(&self.by).map(|(inner, by)| format!("{inner} as {}", names::quoted(&by.name))).collect();
        let mut told_by: Vec<_> = self.by.iter().map(|by| by.name.clone()).collect();
        let mut groups: Vec<_> = inner.iter().cloned().chain(has_key.then(|| GROUP_KEY.to_owned())).collect();
        if let Some(sets) = &self.sets {
            let bits = inner
                .iter()
                .rev()
                .enumerate()
                .map(|(bit, name)| format!("cast(grouping({name}) as bigint) * {}", 1u64 << bit));
            selected.push(format!("{} as {GROUPING_ID}", bits.collect::<Vec<_>>().join(" + ")));
            told_by.push(GROUPING_ID.to_owned());
            let sets = sets
                .iter()
                .map(|set| format!("({})", set.iter().map(|&at| inner[at].as_str()).collect::<Vec<_>>().join(", ")));
            groups = vec![format!("grouping sets ({})", sets.collect::<Vec<_>>().join(", "))];
        }
        selected.extend(self.measures.iter().map(|(name, sql)| format!("{sql} as {}", names::quoted(name))));
        let own =
            told_by.iter().chain(self.measures.iter().map(|(name, _)| name)).map(String::as_str).chain([GROUP_KEY]);
        check_names(
            &Table::new(site.to.clone(), own.map(|name| Column::new(name, Type::Text)).collect()),
            "name one of them otherwise, as in `by: [{home: buyer_key.city}]`",
        )?;
        selected.extend(has_key.then(|| GROUP_KEY.to_owned()));
        let grouped = if groups.is_empty() { String::new() } else { format!(" group by {}", groups.join(", ")) };
        // A total of no rows is no row, whichever way it is come by.
        let result = site
            .store
            .query(&format!("select {} from input{grouped} having count(*) > 0", selected.join(", ")), rows)?;
        let mut result = if has_key { result } else { keyed(&result, &told_by)? };
        result.set_name(site.to.clone());
        result.set_key(vec![GROUP_KEY.to_owned()]);
        Ok(result)
    }
}
