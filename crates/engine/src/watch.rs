use towpath_ledger::FlowReport;

/// Is told how a run goes, from any thread.
pub trait Watcher: Sync {
    /// A table starts to load, or starts again. The meter is dropped when it has.
    fn table(&self, label: &str, estimated_rows: Option<u64>) -> Box<dyn Meter>;

    fn flow_ended(&self, report: &FlowReport);
}

pub trait Meter: Send + Sync {
    fn rows_read(&self, rows: u64);

    /// All rows are read, and the target is busy with them.
    fn finishing(&self);
}
