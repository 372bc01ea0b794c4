use towpath_ledger::FlowReport;

/// Is told how a run goes, from any thread.
pub trait Watcher: Sync {
    /// A table starts to load, or starts again. The meter is dropped when it has.
    fn table(&self, label: &str, estimated_rows: Option<u64>) -> Box<dyn Meter>;

    fn flow_ended(&self, report: &FlowReport);

    /// Something that goes on for long, or that has failed and will be tried again.
    fn tell(&self, flow: &str, news: &str);

    /// Whether the run is to end after the commit in hand.
    fn is_stopping(&self) -> bool;
}

pub trait Meter: Send + Sync {
    fn rows_read(&self, rows: u64);

    /// All rows are read, and the target is busy with them.
    fn finishing(&self);
}
