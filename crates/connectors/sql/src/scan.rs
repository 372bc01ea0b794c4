use parking_lot::Mutex;
use towpath_core::{Emit, Error, KeyRanges, Result, Scan, ScanRequest, Split, SplitQueue, Table};

use crate::{Dialect, Lease, Pool, Session, Snapshot, filter, view};

pub struct SqlScan<'a, D: Dialect> {
    pool: &'a Pool<D>,
    view: Option<view::Described<'a>>,
    request: ScanRequest,
    select: String,
    filter: Option<String>,
    splits: SplitQueue,
    readers: usize,
    sessions: Mutex<Vec<Lease<'a, D>>>,
}

impl<'a, D: Dialect> SqlScan<'a, D> {
    pub fn open(pool: &'a Pool<D>, request: ScanRequest) -> Result<Self> {
        let own = view::find(pool, &request.table.name);
        let view = own.map(|own| view::Described::new(pool, &request.table.name, own)).transpose()?;
        let Snapshot { sessions, conditions } = match &request.ranges {
            _ if let Some(own) = own => match view::base(pool, own)? {
                Some(table) => pool
                    .dialect
                    .snapshot(pool, &ScanRequest { workers: request.workers, ..ScanRequest::whole(table) })?,
                None => Snapshot { sessions: vec![pool.lease()?], conditions: Vec::new() },
            },
            Some(KeyRanges { column, bounds }) => {
                let bound = |operator, value: &Option<String>| {
                    value.as_ref().map_or("1 = 1".to_owned(), |value| {
                        format!("{} {operator} {}", D::quote(&column.name), filter::literal::<D>(column, value))
                    })
                };
                let conditions: Vec<_> = bounds
                    .windows(2)
                    .map(|pair| format!("{} AND {}", bound(">=", &pair[0]), bound("<", &pair[1])))
                    .collect();
                let sessions = (0..request.workers.min(conditions.len())).map(|_| pool.lease());
                Snapshot { sessions: sessions.collect::<Result<_>>()?, conditions }
            }
            None => pool.dialect.snapshot(pool, &request)?,
        };
        let whole = conditions.is_empty().then_some(None);
        let splits = SplitQueue::new(conditions.into_iter().map(Some).chain(whole).map(Split::Where));
        let select = select::<D>(&request.table);
        let filter = filter::condition::<D>(&request.filter, &request.table);
        Ok(Self {
            pool,
            view,
            request,
            select,
            filter,
            splits,
            readers: sessions.len(),
            sessions: Mutex::new(sessions),
        })
    }
}

impl<D: Dialect> Scan for SqlScan<'_, D> {
    fn readers(&self) -> usize {
        self.readers
    }

    fn next_split(&self) -> Result<Option<Split>> {
        Ok(self.splits.next())
    }

    fn read(&self, split: Split, emit: Emit<'_>) -> Result<()> {
        let Split::Where(range) = split else { unreachable!("an SQL scan makes only conditions") };
        let mut session = self.sessions.lock().pop().ok_or_else(Error::cancelled)?;
        if let Some(view) = &self.view {
            let sql = view.select::<D>(&self.request, range.as_deref())?;
            self.pool.as_user(&mut session, |session| session.read(&sql, &self.request, emit))?;
            self.sessions.lock().push(session);
            return Ok(());
        }
        let conditions: Vec<_> = range.iter().chain(&self.filter).map(|condition| format!("({condition})")).collect();
        let sql = match conditions.join(" AND ") {
            all if all.is_empty() => self.select.clone(),
            all => format!("{} WHERE {all}", self.select),
        };
        D::SYNTAX.read_uncommitted.filter(|_| self.request.uncommitted).map(|sql| session.execute(sql)).transpose()?;
        session.read(&sql, &self.request, emit)?;
        self.sessions.lock().push(session);
        Ok(())
    }
}

/// The query by which [`Session::read`] gets all of a table.
pub fn select<D: Dialect>(table: &Table) -> String {
    let columns: Vec<_> = table.columns.iter().map(D::select).collect();
    format!("SELECT {} FROM {}", columns.join(", "), D::table(&table.name))
}

/// Conditions that cut a column that is never NULL at each of `bounds`. The first and last are open-ended.
pub fn ranges(column: &str, bounds: &[String]) -> Vec<String> {
    let (Some(first), Some(last)) = (bounds.first(), bounds.last()) else { return Vec::new() };
    let between = bounds.windows(2).map(|pair| format!("{column} >= {} AND {column} < {}", pair[0], pair[1]));
    [format!("{column} < {first}")].into_iter().chain(between).chain([format!("{column} >= {last}")]).collect()
}
