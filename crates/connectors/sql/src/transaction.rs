//! Claims tables, keeps track of their staging tables, and publishes them together.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use towpath_core::{
    Alteration, Applied, Column, Error, ErrorKind, FileLock, Memo, Mode, OWN_PREFIX, Result, Stage, Table, TableName,
    Transaction, Write, failpoint, names,
};

use crate::publish::{self, Sealed};
use crate::stage::{SqlStage, check_names};
use crate::statements::Updating;
use crate::{Dialect, Lease, Pool, Session, checkpoints};

/// A server holds locks on every table that a transaction touches, and has room for only so many.
const TABLES_PER_COMMIT: usize = 500;

pub struct SqlTransaction<'a, D: Dialect> {
    pub pool: &'a Pool<D>,
    /// Holds the locks. It is otherwise idle, so the server sees at once when this process dies.
    keeper: Mutex<Lease<'a, D>>,
    claims: Mutex<HashMap<TableName, Option<FileLock>>>,
    /// The tables of each schema, as first seen.
    listings: Mutex<HashMap<Option<String>, Vec<String>>>,
    stagings: Mutex<HashSet<TableName>>,
    pub sealed: Mutex<Vec<Sealed>>,
    memo: Mutex<Option<Memo>>,
    /// The user's statements that the commit starts with.
    preceding: Mutex<Vec<String>>,
}

fn staging_prefix(name: &TableName) -> String {
    format!("{OWN_PREFIX}stage_{}_", names::digest(&name.name))
}

impl<'a, D: Dialect> SqlTransaction<'a, D> {
    pub fn begin(pool: &'a Pool<D>) -> Result<Self> {
        let (claims, listings, stagings, sealed, memo, preceding) = Default::default();
        Ok(Self { pool, keeper: Mutex::new(pool.dedicate()?), claims, listings, stagings, sealed, memo, preceding })
    }

    /// Runs `work` on a session that can see the staging tables.
    pub fn with_session<T>(&self, work: impl FnOnce(&mut D::Session) -> Result<T>) -> Result<T> {
        if D::SYNTAX.stages_privately { work(&mut self.keeper.lock()) } else { work(&mut *self.pool.lease()?) }
    }

    /// A new name for a table's staging table, which is dropped when the transaction ends.
    pub fn new_staging(&self, target: &TableName) -> TableName {
        let staging = target.sibling(format!("{}{:08x}", staging_prefix(target), uuid::Uuid::new_v4().as_fields().0));
        self.stagings.lock().insert(staging.clone());
        staging
    }

    fn drop_leftovers(&self, session: &mut D::Session, name: &TableName) -> Result<()> {
        let mut listings = self.listings.lock();
        if !listings.contains_key(&name.schema) {
            let mut own = self.pool.dialect.tables(session, name.schema.as_deref())?;
            own.retain(|table| table.starts_with(OWN_PREFIX));
            listings.insert(name.schema.clone(), own);
        }
        let prefix = staging_prefix(name);
        for leftover in listings[&name.schema].iter().filter(|table| table.starts_with(&prefix)) {
            session.execute(&format!("DROP TABLE IF EXISTS {}", D::table(&name.sibling(leftover))))?;
        }
        Ok(())
    }

    fn commit_together(
        &self,
        session: &mut D::Session,
        tables: &[Sealed],
        memo: Option<&Memo>,
        is_first: bool,
    ) -> Result<Vec<Applied>> {
        let renames = || {
            tables
                .iter()
                .filter(|table| table.is_renamed::<D>())
                .map(|table| (table, D::rename(&table.staging, &table.layout.name)))
        };
        let rename_all = |session: &mut D::Session| {
            renames().try_for_each(|(table, sql)| {
                session.execute(&sql).map(drop).map_err(|error| error.about(&table.layout.name))
            })
        };
        publish::prepare::<D>(session, tables, memo.map(|memo| &memo.name))?;
        let mut attempt = |updating| {
            session.execute(D::SYNTAX.begin)?;
            memo.map(|memo| checkpoints::replace_memo::<D>(session, memo)).transpose()?;
            let preceding = self.preceding.lock();
            if is_first && !preceding.is_empty() {
                self.pool.as_user(session, |session| crate::pool::run_all(session, &preceding))?;
            }
            let apply = |session: &mut D::Session| publish::apply::<D>(session, tables, updating);
            let applied =
                if self.pool.options.local_times { self.pool.in_servers_zone(session, apply) } else { apply(session) };
            applied.inspect_err(|_| _ = session.reset())
        };
        let applied = match attempt(Updating::InPlace) {
            Err(error)
                if error.kind == ErrorKind::Duplicate && tables.iter().any(|table| table.mode != Mode::Append) =>
            {
                attempt(Updating::ByInsert)
            }
            applied => applied,
        };
        let applied = applied.map_err(|error| if is_first { error.detail("nothing was written") } else { error })?;

        if D::SYNTAX.transactional_ddl {
            rename_all(session)?;
        }
        failpoint::reach("before-commit");
        if !D::SYNTAX.stages_privately {
            let lost = |error: Error| error.about("the connection that held this run's locks was lost");
            self.keeper.lock().query("SELECT 1").map_err(lost)?;
        }
        session.execute("COMMIT")?;
        if !D::SYNTAX.transactional_ddl {
            rename_all(session)?;
        }
        for (table, _) in renames() {
            self.stagings.lock().remove(&table.staging);
        }
        failpoint::reach("after-commit");
        Ok(applied)
    }
}

impl<D: Dialect> Transaction for SqlTransaction<'_, D> {
    fn claim(&self, name: &TableName) -> Result<Option<Table>> {
        let dialect = &self.pool.dialect;
        let lock = dialect.lock(&mut self.keeper.lock(), name)?;
        self.claims.lock().insert(name.clone(), lock);
        self.with_session(|session| {
            self.drop_leftovers(session, name)?;
            let existing = dialect.describe(session, name)?;
            if existing.is_some() {
                dialect.check_writable(session, name)?;
            }
            Ok(existing)
        })
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        self.with_session(|session| checkpoints::read(&self.pool.dialect, session, name, flow))
    }

    fn alter(&self, table: &Table, alterations: &[Alteration]) -> Result<Table> {
        let dialect = &self.pool.dialect;
        self.with_session(|session| {
            // A column's declaration may depend on the others, and on the key.
            let mut wanted = table.clone();
            alterations.iter().try_for_each(|alteration| alteration.apply(&mut wanted))?;
            let declared = Table { columns: dialect.declare(session, &wanted)?, ..wanted };
            check_names::<D>(&declared)?;
            let own = |column: &Column| Ok::<_, Error>(declared.columns[declared.require(&column.name)?].clone());
            let mut needed = Vec::new();
            for alteration in alterations {
                needed.extend(match alteration {
                    Alteration::Add(column) => Some(Alteration::Add(own(column)?)),
                    Alteration::Widen(column) => Some(own(column)?)
                        .filter(|wide| table.column(&wide.name).is_none_or(|old| old.native != wide.native))
                        .map(Alteration::Widen),
                    other => Some(other.clone()),
                });
            }
            if !needed.is_empty() {
                dialect.alter(session, table, &needed).inspect_err(|_| _ = session.reset())?;
            }
            dialect.describe(session, &table.name)?.ok_or_else(|| Error::failed(format!("{} is gone", table.name)))
        })
    }

    fn keep_memo(&self, memo: Memo) {
        *self.memo.lock() = Some(memo);
    }

    fn precede(&self, statements: &[String]) -> Result<()> {
        self.preceding.lock().extend_from_slice(statements);
        Ok(())
    }

    fn stage(&self, write: Write) -> Result<Box<dyn Stage + '_>> {
        Ok(Box::new(SqlStage::create(self, write)?))
    }

    fn commit(self: Box<Self>) -> Result<Vec<(TableName, Applied)>> {
        let tables = publish::parents_first(std::mem::take(&mut *self.sealed.lock()));
        let mut outcomes = Vec::new();
        // Foreign keys may hold only once all the tables have changed.
        let memo = self.memo.lock().take();
        let has_memo = memo.is_some();
        let is_whole =
            has_memo || D::SYNTAX.stages_privately || tables.iter().any(|table| !table.references.parents.is_empty());
        let only_memo = (has_memo && tables.is_empty()).then_some(&[][..]);
        for tables in tables.chunks(if is_whole { usize::MAX } else { TABLES_PER_COMMIT }).chain(only_memo) {
            let applied = self.with_session(|session| {
                self.commit_together(session, tables, memo.as_ref(), outcomes.is_empty())
                    .inspect_err(|_| _ = session.reset())
            })?;
            outcomes.extend(tables.iter().map(|table| table.layout.name.clone()).zip(applied));
        }
        Ok(outcomes)
    }
}

/// Failures here harm nothing: the next claim drops what is left, and locks end with the session.
impl<D: Dialect> Drop for SqlTransaction<'_, D> {
    fn drop(&mut self) {
        let keeper = self.keeper.get_mut();
        if !D::SYNTAX.stages_privately {
            for stagings in self.stagings.get_mut().iter().map(D::table).collect::<Vec<_>>().chunks(TABLES_PER_COMMIT) {
                let _ = keeper.execute(&format!("DROP TABLE IF EXISTS {}", stagings.join(", ")));
            }
        }
        let _ = D::SYNTAX.unlock.map(|sql| keeper.query(sql));
    }
}
