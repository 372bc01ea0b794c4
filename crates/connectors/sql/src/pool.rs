use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use towpath_core::Result;

use crate::{Dialect, Session};

/// A session that has been idle for longer is tried before it is lent.
const TRUSTED: Duration = Duration::from_millis(500);

/// Idle sessions, kept for the next table. The engine's own limits bound how many there are.
pub struct Pool<D: Dialect> {
    pub dialect: D,
    idle: Mutex<Vec<(D::Session, Instant)>>,
}

impl<D: Dialect> Pool<D> {
    pub fn new(dialect: D) -> Self {
        Self { dialect, idle: Mutex::default() }
    }

    pub fn lease(&self) -> Result<Lease<'_, D>> {
        self.lease_for(false)
    }

    fn lease_for(&self, writing: bool) -> Result<Lease<'_, D>> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find_map(|(mut session, since)| {
            (since.elapsed() < TRUSTED || session.query("SELECT 1").is_ok()).then_some(session)
        });
        let session = idle.map_or_else(|| self.dialect.connect(writing), Ok)?;
        Ok(Lease { pool: Some(self), session: Some(session) })
    }

    /// A session for a transaction, which may create the database. One with private tables is not used again.
    pub(crate) fn dedicate(&self) -> Result<Lease<'_, D>> {
        match D::SYNTAX.stages_privately {
            true => Ok(Lease { pool: None, session: Some(self.dialect.connect(true)?) }),
            false => self.lease_for(true),
        }
    }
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
