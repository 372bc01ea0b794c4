use towpath_core::{Result, Scan, ScanRequest, Source, Table, TableName, Target, Transaction};

use crate::scan::SqlScan;
use crate::transaction::SqlTransaction;
use crate::{Dialect, Pool};

pub struct Database<D: Dialect>(Pool<D>);

impl<D: Dialect> Database<D> {
    /// Connects to nothing until it is used.
    pub fn new(dialect: D) -> Self {
        Self(Pool::new(dialect))
    }
}

impl<D: Dialect> Source for Database<D> {
    fn tables(&self, schema: Option<&str>) -> Result<Vec<String>> {
        self.0.dialect.tables(&mut *self.0.lease()?, schema)
    }

    fn describe(&self, name: &TableName) -> Result<Option<Table>> {
        self.0.dialect.describe(&mut *self.0.lease()?, name)
    }

    fn scan(&self, request: ScanRequest) -> Result<Box<dyn Scan + '_>> {
        Ok(Box::new(SqlScan::open(&self.0, request)?))
    }
}

impl<D: Dialect> Target for Database<D> {
    fn system(&self) -> Option<&'static str> {
        Some(D::SYNTAX.system)
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(SqlTransaction::begin(&self.0)?))
    }
}
