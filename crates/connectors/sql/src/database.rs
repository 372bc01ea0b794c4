use towpath_core::{
    Capturable, DatabaseOptions, Log, LogKind, Owner, Result, Scan, ScanRequest, Source, Table, TableName, Target,
    Transaction,
};

use crate::capture::TriggerLog;
use crate::scan::SqlScan;
use crate::transaction::SqlTransaction;
use crate::{Capturing, Dialect, Pool, Session, checkpoints, view};

pub struct Database<D: Dialect>(pub(crate) Pool<D>);

impl<D: Dialect> Database<D> {
    /// Connects to nothing until it is used.
    pub fn new(dialect: D, options: DatabaseOptions) -> Self {
        Self(Pool::new(dialect, options))
    }
}

impl<D: Capturing> Source for Database<D> {
    fn tables(&self, schema: Option<&str>) -> Result<Vec<String>> {
        self.0.dialect.tables(&mut *self.0.lease()?, schema)
    }

    fn describe(&self, name: &TableName) -> Result<Option<Table>> {
        match view::find(&self.0, name) {
            Some(own) => Ok(Some(view::Described::new(&self.0, name, own)?.table)),
            None => self.0.dialect.describe(&mut *self.0.lease()?, name),
        }
    }

    fn scan(&self, request: ScanRequest) -> Result<Box<dyn Scan + '_>> {
        Ok(Box::new(SqlScan::open(&self.0, request)?))
    }

    fn log(&self, kind: LogKind, owner: &Owner, bound_for: Option<&'static str>) -> Result<Box<dyn Log + '_>> {
        match kind {
            LogKind::Server => D::server_log(&self.0, owner, bound_for),
            LogKind::Triggers => Ok(Box::new(TriggerLog::new(&self.0, owner, bound_for))),
        }
    }

    fn capturable(&self) -> Option<&dyn Capturable> {
        Some(self)
    }
}

impl<D: Dialect> Target for Database<D> {
    fn system(&self) -> Option<&'static str> {
        Some(D::SYNTAX.system)
    }

    fn identity(&self) -> Result<String> {
        Ok(self.0.dedicate()?.query(D::SYNTAX.identity)?.concat().join(" "))
    }

    fn memo(&self, name: &TableName) -> Result<Option<String>> {
        self.checkpoint(name, "")
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        checkpoints::read(&self.0.dialect, &mut *self.0.lease()?, name, flow)
    }

    fn index(&self, name: &TableName, columns: &[String]) -> Result<()> {
        crate::indexes::ensure(&self.0, name, columns)
    }

    fn execute(&self, statements: &[String]) -> Result<()> {
        self.0.as_user(&mut *self.0.dedicate()?, |session| crate::pool::run_all(session, statements))
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(SqlTransaction::begin(&self.0)?))
    }
}
