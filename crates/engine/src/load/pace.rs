//! Holds a table's read to a flow's `throttle`.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use towpath_project::Throttle;

pub struct Pace {
    throttle: Throttle,
    /// When the rows so far have had their time.
    due: Mutex<Instant>,
}

impl Pace {
    pub fn new(throttle: Throttle) -> Self {
        Self { throttle, due: Mutex::new(Instant::now()) }
    }

    pub fn wait_for(&self, rows: u64, bytes: u64) {
        let time = |amount: u64, rate: NonZeroU64| Duration::from_secs_f64(amount as f64 / rate.get() as f64);
        let Throttle { rows_per_second, bytes_per_second, .. } = self.throttle;
        if let Some(time) =
            rows_per_second.map(|rate| time(rows, rate)).max(bytes_per_second.map(|rate| time(bytes, rate)))
        {
            let mut due = self.due.lock();
            *due += time;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    }
}
