use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use towpath_core::{DatabaseOptions, Result};

use crate::{Dialect, Session};

/// A session that has been idle for longer is tried before it is lent.
const TRUSTED: Duration = Duration::from_millis(500);

/// Idle sessions, kept for the next table. The engine's own limits bound how many there are.
pub struct Pool<D: Dialect> {
    pub dialect: D,
    pub(crate) options: DatabaseOptions,
    idle: Mutex<Vec<(D::Session, Instant)>>,
}

impl<D: Dialect> Pool<D> {
    pub fn new(dialect: D, options: DatabaseOptions) -> Self {
        Self { dialect, options, idle: Mutex::default() }
    }

    fn connect(&self, for_writing: bool) -> Result<D::Session> {
        let mut session = self.dialect.connect(for_writing)?;
        (!self.options.session.is_empty()).then(|| self.as_user(&mut session, |_| Ok(()))).transpose()?;
        Ok(session)
    }

    /// Does some work in the server's own time zone, as the user's other clients would.
    pub(crate) fn in_servers_zone<T>(
        &self,
        session: &mut D::Session,
        work: impl FnOnce(&mut D::Session) -> Result<T>,
    ) -> Result<T> {
        let Some(settings) = D::SYNTAX.settings else { return work(session) };
        session.execute(settings.servers_zone)?;
        let done = work(session);
        // A session that is amid a reply takes nothing more, and is not used again.
        let restored = if done.is_ok() || session.reset() { session.execute(settings.own).map(drop) } else { Ok(()) };
        done.and_then(|done| restored.map(|()| done))
    }

    /// The same, with all of the user's settings. Afterwards only those stay that are not ours too.
    pub(crate) fn as_user<T>(
        &self,
        session: &mut D::Session,
        work: impl FnOnce(&mut D::Session) -> Result<T>,
    ) -> Result<T> {
        self.in_servers_zone(session, |session| run_all(session, &self.options.session).and_then(|()| work(session)))
    }

    pub fn lease(&self) -> Result<Lease<'_, D>> {
        self.lease_for(false)
    }

    fn lease_for(&self, writing: bool) -> Result<Lease<'_, D>> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find_map(|(mut session, since)| {
            (since.elapsed() < TRUSTED || session.query("SELECT 1").is_ok()).then_some(session)
        });
        let session = idle.map_or_else(|| self.connect(writing), Ok)?;
        Ok(Lease { pool: Some(self), session: Some(session) })
    }

    /// A session for a transaction, which may create the database. One with private tables is not used again.
    pub(crate) fn dedicate(&self) -> Result<Lease<'_, D>> {
        match D::SYNTAX.stages_privately {
            true => Ok(Lease { pool: None, session: Some(self.connect(true)?) }),
            false => self.lease_for(true),
        }
    }
}

/// Runs a user's statements.
pub(crate) fn run_all(session: &mut impl Session, statements: &[String]) -> Result<()> {
    statements
        .iter()
        .try_for_each(|sql| session.execute(sql).map(drop).map_err(|error| error.detail(format!("in: {sql}"))))
}

pub struct Lease<'a, D: Dialect> {
    pool: Option<&'a Pool<D>>,
    session: Option<D::Session>,
}

impl<D: Dialect> Deref for Lease<'_, D> {
    type Target = D::Session;

    fn deref(&self) -> &D::Session {
        self.session.as_ref().expect("held until the lease is dropped")
    }
}

impl<D: Dialect> DerefMut for Lease<'_, D> {
    fn deref_mut(&mut self) -> &mut D::Session {
        self.session.as_mut().expect("held until the lease is dropped")
    }
}

impl<D: Dialect> Drop for Lease<'_, D> {
    fn drop(&mut self) {
        if let (Some(pool), Some(mut session)) = (self.pool, self.session.take())
            && session.reset()
        {
            pool.idle.lock().push((session, Instant::now()));
        }
    }
}
