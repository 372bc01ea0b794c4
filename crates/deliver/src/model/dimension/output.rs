//! Collects the rows that a load writes, and builds them.

use arrow::array::{ArrayRef, StringArray};
use std::sync::Arc;
use towpath_core::{BATCH_ROWS, Column, Result, Spool, Table, Type};

use super::layout::{Calendar, EXACT_AT, Fill, Layout, MOVES_FROM, Pick, REVISION, SEEN_AT};
use super::stored::Keyed;
use super::timeline::{Change, Note, Version};
use super::{Dimension, Form};
use crate::model::held::{Held, Row};
use crate::model::rows::{numbers, push_all};
use crate::model::{Site, Written};

/// Where a member's picks start.
pub type Picks = usize;

pub struct Output<'a> {
    layout: &'a Layout,
    calendar: Calendar,
    revision: u64,
    /// The kinds of row that a member's columns come from, and for each member a row of each kind.
    kinds: Vec<Pick>,
    picks: Vec<Option<Row>>,
    /// The table with a row for each member is written whole.
    writes_all_members: bool,
    /// Facts are told which members have moved.
    pub keeps_moves: bool,
    pub has_moves: bool,
    pub has_unknown: bool,

    versions: Vec<(Keyed, Picks)>,
    removed: Vec<Row>,
    members: Vec<(Keyed, Picks)>,
    removed_members: Vec<Row>,
    notes: Vec<(Row, Note, Option<i64>)>,
    /// The lengths of the first three when the member in hand began.
    before: [usize; 3],
    /// The members that are missing, extra and changed.
    touched: [Vec<Row>; 3],
    pub spools: Spools,
}

pub struct Spools {
    pub versions: Spool,
    removed: Spool,
    /// With `history`, the current table's rows and its deleted ones.
    pub members: Option<(Spool, Spool)>,
    notes: Spool,
    /// While verifying.
    pub touched: Option<[Spool; 3]>,
}

impl<'a> Output<'a> {
    pub fn new(
        dimension: &Dimension,
        layout: &'a Layout,
        calendar: Calendar,
        writes_all_members: bool,
        site: &Site,
    ) -> Self {
        let mut kinds = vec![Pick::Natural, Pick::Latest, Pick::First];
        layout
            .picked()
            .for_each(|(.., pick)| kinds.extend((pick != Pick::Own && !kinds.contains(&pick)).then_some(pick)));
        let keys = |table: &Table| site.spool(table.project(&table.key_positions()));
        let of_member = (0..layout.fills.len()).filter(|&at| !matches!(layout.fills[at], Fill::RowKey | Fill::Change));
        let members = Table {
            name: site.to.clone(),
            key: vec![dimension.key_name(&site.to)],
            ..layout.versions.project(&Vec::from_iter(of_member))
        };
        let spools = Spools {
            versions: site.spool(layout.versions.clone()),
            removed: keys(&layout.versions),
            members: (dimension.form == Form::History).then(|| (site.spool(members.clone()), keys(&members))),
            notes: site.spool(layout.notes.clone()),
            touched: site.findings.as_ref().map(|_| std::array::from_fn(|_| site.spool(layout.source.clone()))),
        };
        let (picks, versions, removed, members, removed_members, notes, before, touched) = Default::default();
        Self {
            layout,
            calendar,
            revision: site.revision(),
            kinds,
            picks,
            writes_all_members,
            keeps_moves: site.is_referenced && !site.is_blank,
            has_moves: false,
            has_unknown: false,
            versions,
            removed,
            members,
            removed_members,
            notes,
            before,
            touched,
            spools,
        }
    }

    pub fn start_member(&mut self, member: Row, pick: impl Fn(Pick) -> Option<Row>) -> Picks {
        let picks = self.picks.len();
        self.picks.extend(self.kinds.iter().map(|&kind| if kind == Pick::Natural { Some(member) } else { pick(kind) }));
        self.before = [self.versions.len(), self.removed.len(), self.members.len()];
        picks
    }

    pub fn picked(&self, picks: Picks, pick: Pick) -> Option<Row> {
        self.picks[picks + self.kinds.iter().position(|kind| *kind == pick)?]
    }

    /// `is_latest` says that no later version has values of its own.
    pub fn add(&mut self, keyed: Keyed, picks: Picks, is_stored: bool, is_latest: bool) {
        self.versions.extend((!is_stored).then_some((keyed, picks)));
        self.members.extend((is_latest && self.spools.members.is_some()).then_some((keyed, picks)));
    }

    pub fn add_inferred(&mut self, keyed: Keyed, is_stored: bool) {
        let picks = self.start_member(keyed.version.values, |_| None);
        self.add(keyed, picks, is_stored, !is_stored || self.writes_all_members);
    }

    pub fn remove(&mut self, stored: &Keyed, is_member_gone: bool) {
        self.removed.push(stored.version.values);
        self.removed_members.extend((is_member_gone && stored.number == 1).then_some(stored.version.values));
    }

    pub fn note(&mut self, member: Row, note: Note, moves_from: Option<i64>) {
        self.notes.push((member, note, moves_from.map(|time| time.max(self.calendar.beginning()))));
    }

    pub fn end_member(&mut self, member: Row, picks: Picks, was_there: bool, is_there: bool) {
        if self.before[..2] != [self.versions.len(), self.removed.len()] {
            let kind = [(false, true), (true, false)].iter().position(|case| *case == (was_there, is_there));
            self.touched[kind.unwrap_or(2)].extend(self.spools.touched.as_ref().map(|_| member));
        } else if !(self.writes_all_members && self.spools.members.is_some()) {
            self.members.truncate(self.before[2]);
            self.picks.truncate(picks);
        }
    }

    fn column(&self, held: &Held, column: &Column, rows: &[(Keyed, Picks)]) -> Result<ArrayRef> {
        let of = |value: &dyn Fn(&Keyed) -> Option<i64>| numbers(column.ty, rows.iter().map(|(keyed, _)| value(keyed)));
        let is_real = |keyed: &Keyed| !keyed.is_inferred && keyed.row_key != 0;
        match self.layout.fills[self.layout.versions.require(&column.name)?] {
            Fill::Picked(Pick::Own, at) => held.pick(
                &self.layout.source.columns[at],
                rows.iter().map(|(keyed, _)| is_real(keyed).then_some(keyed.version.values)),
            ),
            Fill::Picked(pick, at) => {
                held.pick(&self.layout.source.columns[at], rows.iter().map(|&(_, picks)| self.picked(picks, pick)))
            }
            Fill::Key => of(&|keyed| Some(keyed.key)),
            Fill::RowKey => of(&|keyed| Some(keyed.row_key)),
            Fill::From => of(&|keyed| Some(self.calendar.write_start(keyed.version.from))),
            Fill::To => of(&|keyed| self.calendar.write_end(keyed.version.to)),
            Fill::IsCurrent => of(&|keyed| Some(keyed.is_current.into())),
            Fill::Version => of(&|keyed| Some(keyed.number)),
            Fill::IsInferred => of(&|keyed| Some(keyed.is_inferred.into())),
            Fill::Change => Ok(Arc::new(
                rows.iter()
                    .map(|(keyed, _)| is_real(keyed).then(|| keyed.version.change.word()))
                    .collect::<StringArray>(),
            )),
        }
    }

    fn note_column(&self, held: &Held, column: &Column, notes: &[(Row, Note, Option<i64>)]) -> Result<ArrayRef> {
        match column.name.as_str() {
            SEEN_AT => numbers(Type::Instant, notes.iter().map(|(_, note, _)| Some(note.at))),
            EXACT_AT => numbers(Type::Instant, notes.iter().map(|(_, note, _)| Some(note.exact))),
            MOVES_FROM => numbers(Type::Instant, notes.iter().map(|(.., moves_from)| *moves_from)),
            REVISION => numbers(Type::Int64, notes.iter().map(|_| Some(self.revision as i64))),
            _ if self.layout.source.key.contains(&column.name) => {
                held.pick(column, notes.iter().map(|(member, ..)| Some(*member)))
            }
            _ => held.pick(column, notes.iter().map(|(_, note, _)| note.memo)),
        }
    }

    /// Builds the rows of the members in `held`.
    pub fn flush(&mut self, held: &Held) -> Result<()> {
        if std::mem::take(&mut self.has_unknown) {
            let version =
                Version { from: self.calendar.beginning(), to: None, values: Row::default(), change: Change::Insert };
            let unknown = (
                Keyed { version, key: 0, row_key: 0, number: 1, is_current: true, is_inferred: false },
                self.picks.len(),
            );
            self.picks.extend(self.kinds.iter().map(|_| None));
            if self.spools.members.is_some() { &mut self.members } else { &mut self.versions }.insert(0, unknown);
        }
        let fill = |spool: &Spool, rows: &[(Keyed, Picks)]| {
            let mut more = spool.sibling();
            let make =
                |rows: &&[_]| spool.table().columns.iter().map(|column| self.column(held, column, rows)).collect();
            push_all(&mut more, rows.chunks(BATCH_ROWS).collect(), make).map(|()| more)
        };
        let versions = fill(&self.spools.versions, &self.versions)?;
        let members = self.spools.members.as_ref().map(|(spool, _)| fill(spool, &self.members)).transpose()?;
        let mut notes = self.spools.notes.sibling();
        push_all(&mut notes, self.notes.chunks(BATCH_ROWS).collect(), |notes| {
            self.layout.notes.columns.iter().map(|column| self.note_column(held, column, notes)).collect()
        })?;
        let spools = &mut self.spools;
        spools.versions.absorb(versions)?;
        spools.notes.absorb(notes)?;
        held.copy(&self.removed, &mut spools.removed)?;
        if let Some(((spool, removed), members)) = spools.members.as_mut().zip(members) {
            spool.absorb(members)?;
            held.copy(&self.removed_members, removed)?;
        }
        spools.touched.iter_mut().flatten().zip(&self.touched).try_for_each(|(spool, rows)| held.copy(rows, spool))?;
        (self.picks, self.versions, self.removed, self.members, self.removed_members, self.notes, self.touched) =
            Default::default();
        Ok(())
    }

    pub fn written(self) -> Vec<Written> {
        let Spools { versions, removed, members, notes, .. } = self.spools;
        let members = members.map(|(rows, removed)| {
            if self.writes_all_members { Written::replace(rows) } else { Written::merge(rows, Some(removed)) }
        });
        let notes = (!notes.is_empty()).then(|| Written::append(notes));
        notes.into_iter().chain(members).chain([Written::merge(versions, Some(removed))]).collect()
    }
}
