use std::ops::{Deref, DerefMut};

use parking_lot::Mutex;
use towpath_core::Result;

use crate::{Dialect, Session};

/// Idle sessions, kept for the next table. The engine's own limits bound how many there are.
pub struct Pool<D: Dialect> {
    pub dialect: D,
    idle: Mutex<Vec<D::Session>>,
}

impl<D: Dialect> Pool<D> {
    pub fn new(dialect: D) -> Self {
        Self { dialect, idle: Mutex::default() }
    }

    pub fn lease(&self) -> Result<Lease<'_, D>> {
        let idle = self.idle.lock().pop();
        let session = idle.map_or_else(|| self.dialect.connect(false), Ok)?;
        Ok(Lease { pool: Some(self), session: Some(session) })
    }

    /// A session of its own for a transaction, which may create the database and is not used again.
    pub(crate) fn dedicate(&self) -> Result<Lease<'_, D>> {
        Ok(Lease { pool: None, session: Some(self.dialect.connect(true)?) })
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
            pool.idle.lock().push(session);
        }
    }
}
