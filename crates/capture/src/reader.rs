//! Reading a source's or a target's rows, to compare changes with.

use towpath_core::{Changes, Filter, Keep, Result, Room, Spool, Table, Type, fit};

use crate::keys::Keys;

pub struct Request<'a> {
    pub columns: Vec<String>,
    pub filter: Filter,
    pub keep: Keep<'a>,
    /// As in [`ScanRequest`](towpath_core::ScanRequest).
    pub uncommitted: bool,
    /// Any one batch will do.
    pub is_sample: bool,
}

impl Request<'_> {
    pub fn of<S: ToString>(columns: impl IntoIterator<Item = S>) -> Self {
        let columns = columns.into_iter().map(|name| name.to_string()).collect();
        Self {
            columns,
            filter: Filter::default(),
            keep: &|_, changes| Ok(changes),
            uncommitted: false,
            is_sample: false,
        }
    }
}

/// One table as it stands. For a target that keeps history, that is the rows that have not been replaced or deleted.
pub trait Reader {
    /// It has no columns if there is no such table.
    fn table(&self) -> Table;

    fn read(&self, request: Request<'_>) -> Result<Spool>;

    fn room(&self) -> &Room;
}

/// The reader's rows, or at least those with these keys that meet a filter, in the columns of `like`. A column of `like` that
/// cannot hold them is widened.
pub fn look_up(reader: &dyn Reader, like: &mut Spool, keys: Option<&Keys>, filter: Filter) -> Result<Spool> {
    if keys.is_some_and(Keys::is_empty) {
        return Ok(like.sibling());
    }
    let filter = |have: &Table| {
        Ok(match keys.map(|keys| keys.filter(have)).transpose()? {
            Some(own) if filter != Filter::default() => Filter::All(vec![own, filter]),
            own => own.unwrap_or(filter),
        })
    };
    read_like(reader, like, filter, &|table, changes| {
        keys.map_or(Ok(changes.clone()), |keys| keys.keep(table, changes))
    })
}

/// The same, of the rows that meet a filter on the reader's table and that `keep` leaves.
pub fn read_like(
    reader: &dyn Reader,
    like: &mut Spool,
    filter: impl FnOnce(&Table) -> Result<Filter>,
    keep: Keep<'_>,
) -> Result<Spool> {
    let have = reader.table();
    if have.columns.is_empty() {
        return Ok(like.sibling());
    }
    like.table().key.iter().try_for_each(|name| have.require(name).map(drop))?;
    let columns = like.table().column_names().filter(|name| have.position(name).is_some());
    let found = reader.read(Request { filter: filter(&have)?, keep, ..Request::of(columns) })?;
    'attempt: loop {
        let mut converted = like.sibling();
        for batch in found.batches() {
            let changes = fit::conform(Changes::inserts(batch?.1.rows), found.table(), like.table())?;
            if let Some(at) = changes.flaws.first().and_then(|flaw| flaw.column) {
                let mut wider = like.table().clone();
                let own = wider.columns[at].clone();
                let ty =
                    found.table().column(&own.name).map(|theirs| theirs.ty.widen(own.ty)).filter(|&ty| ty != own.ty);
                wider.columns[at] = own.retyped(ty.unwrap_or(Type::Text));
                like.widen(&wider);
                continue 'attempt;
            }
            converted.push(changes)?;
        }
        return Ok(converted);
    }
}

/// All the reader's rows, in the columns of `like`, which is widened if it cannot hold them.
pub fn stored(reader: &dyn Reader, like: &mut Spool) -> Result<Spool> {
    look_up(reader, like, None, Default::default())
}
