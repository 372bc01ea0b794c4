//! Cuts a table into ranges of its primary key's first column, and opens sessions that see one moment.

use towpath_core::{Column, Result, ScanRequest, Type};
use towpath_sql::{Dialect, Lease, Pool, Session, Snapshot, ranges};

use crate::catalog;
use crate::client::Client;
use crate::dialect::MySql;
use crate::types;

const SPLIT_ROWS: std::ops::RangeInclusive<u64> = 20_000..=400_000;

pub fn snapshot<'a>(pool: &'a Pool<MySql>, request: &ScanRequest) -> Result<Snapshot<'a, MySql>> {
    let (name, mut first) = (&request.table.name, pool.lease()?);
    let rows = request.table.estimated_rows.unwrap_or(0);
    let is_large = rows >= 2 * SPLIT_ROWS.start() && request.workers > 1 && request.filter == Default::default();
    // The request may have left the key's columns out.
    let whole = if is_large && catalog::check_transactional(&mut first, name, "so it has no snapshots").is_ok() {
        catalog::describe(&mut first, name)?
    } else {
        None
    };
    if let Some(column) = whole.as_ref().and_then(|table| table.column(table.key.first()?)) {
        let step = (rows / (request.workers as u64 * 4)).clamp(*SPLIT_ROWS.start(), *SPLIT_ROWS.end());
        let mut cutter = Cutter {
            client: &mut first,
            table: MySql::table(name),
            column: MySql::quote(&column.name),
            step,
            bounds: Vec::new(),
        };
        cutter.cut(column)?;
        let Cutter { table, column, bounds, .. } = cutter;
        if !bounds.is_empty()
            && let Some(sessions) = same_moment(pool, &mut first, &table, request.workers.min(bounds.len() + 1))?
        {
            return Ok(Snapshot { sessions, conditions: ranges(&column, &bounds) });
        }
    }
    Ok(Snapshot { sessions: vec![first], conditions: Vec::new() })
}

/// A snapshot cannot be shared, so writers are held off for the instant in which the sessions start theirs.
/// `None` if we may not lock the table or would wait for it; one statement then reads it all.
fn same_moment<'a>(
    pool: &'a Pool<MySql>,
    locker: &mut Client,
    table: &str,
    count: usize,
) -> Result<Option<Vec<Lease<'a, MySql>>>> {
    let mut sessions: Vec<_> = (0..count).map_while(|_| pool.lease().ok()).collect();
    locker.execute("SET lock_wait_timeout = 1")?;
    let locked = sessions.len() > 1 && locker.execute(&format!("LOCK TABLES {table} READ")).is_ok();
    let started = locked.then(|| {
        sessions.iter_mut().try_for_each(|session| {
            session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
            session.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY").map(drop)
        })
    });
    locker.execute("UNLOCK TABLES")?;
    locker.execute("SET lock_wait_timeout = DEFAULT")?;
    Ok(started.transpose()?.map(|()| sessions))
}

/// Finds bounds with about `step` rows between them. The server does all the comparing.
struct Cutter<'a> {
    client: &'a mut Client,
    table: String,
    column: String,
    step: u64,
    bounds: Vec<String>,
}

impl Cutter<'_> {
    fn cut(&mut self, column: &Column) -> Result<()> {
        let name = self.column.clone();
        match (types::type_name(column), column.ty) {
            (word, _) if word.ends_with("int") => self.halve("TRUE"),
            // An ENUM sorts by position but compares by label.
            ("char" | "varchar", _) => self.walk(&format!("HEX({name})"), |hex| {
                let charset =
                    types::collation(column).and_then(|collation| collation.split('_').next()).unwrap_or("utf8mb4");
                format!("_{charset} x'{hex}'")
            }),
            ("binary" | "varbinary", _) => self.walk(&format!("HEX({name})"), |hex| format!("x'{hex}'")),
            ("decimal", _) => self.walk(&name, str::to_owned),
            (_, Type::Date | Type::Timestamp | Type::Instant | Type::Uuid) => self.walk(&name, MySql::string),
            _ => Ok(()),
        }
    }

    /// Halves a range of integers until the optimizer finds it small, which reads no rows. Each half
    /// shrinks to the keys that it holds, so a few huge ones skew nothing.
    fn halve(&mut self, range: &str) -> Result<()> {
        let rows = format!("{} WHERE {range}", self.table);
        if catalog::estimate(self.client, &rows)? <= self.step {
            return Ok(());
        }
        let column = self.column.clone();
        let ends = self.client.query(&format!("SELECT MIN({column}), MAX({column}) FROM {rows}"))?.concat();
        if let [low, high] = ends.iter().filter_map(|end| end.parse::<i128>().ok()).collect::<Vec<_>>()[..]
            && low < high
        {
            let middle = low + (high - low + 1) / 2;
            self.halve(&format!("{column} >= {low} AND {column} < {middle}"))?;
            self.bounds.push(middle.to_string());
            self.halve(&format!("{column} >= {middle} AND {column} <= {high}"))?;
        }
        Ok(())
    }

    /// Steps through the index. `literal` turns the value of `select` back into SQL.
    fn walk(&mut self, select: &str, literal: impl Fn(&str) -> String) -> Result<()> {
        let Self { table, column, step, .. } = self;
        loop {
            let after = self.bounds.last().map_or("TRUE".to_owned(), |last| format!("{column} > {last}"));
            let sql = format!("SELECT {select} FROM {table} WHERE {after} ORDER BY {column} LIMIT 1 OFFSET {step}");
            let Some(value) = self.client.value(&sql)? else { return Ok(()) };
            self.bounds.push(literal(&value));
        }
    }
}
