use towpath_core::Result;
use towpath_ledger::{ErrorEvent, FlowReport};

pub type Events<'a> = &'a mut dyn Iterator<Item = Result<ErrorEvent>>;

/// Is told how a run goes, from any thread.
pub trait Watcher: Sync {
    /// A table starts to load, or starts again. The meter is dropped when it has.
    fn table(&self, label: &str, estimated_rows: Option<u64>) -> Box<dyn Meter>;

    fn flow_ended(&self, report: &FlowReport);

    /// The failures of a load that has been committed or stopped.
    fn errors(&self, flow: &str, target: Option<&str>, events: Events<'_>);

    /// Something that goes on for long, or that has failed and will be tried again.
    fn tell(&self, flow: &str, news: &str);

    /// Whether the run is to end after the commit in hand.
    fn is_stopping(&self) -> bool;
}

pub trait Meter: Send + Sync {
    fn rows_read(&self, rows: u64, bytes: u64);

    /// All rows are read, and the target is busy with them.
    fn finishing(&self);
}

/// For work that loads nothing.
pub struct Unwatched;

impl Meter for Unwatched {
    fn rows_read(&self, _rows: u64, _bytes: u64) {}

    fn finishing(&self) {}
}

impl Watcher for Unwatched {
    fn table(&self, _label: &str, _estimated_rows: Option<u64>) -> Box<dyn Meter> {
        Box::new(Self)
    }

    fn flow_ended(&self, _report: &FlowReport) {}

    fn errors(&self, _flow: &str, _target: Option<&str>, _events: Events<'_>) {}

    fn tell(&self, _flow: &str, _news: &str) {}

    fn is_stopping(&self) -> bool {
        false
    }
}
