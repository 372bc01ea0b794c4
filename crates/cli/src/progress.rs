//! Progress bars on a terminal, and each flow's result as it ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use towpath_core::{Context, Result};
use towpath_engine::{Events, Meter, Watcher};
use towpath_ledger::{FlowReport, Ledger};

use crate::output;

/// How long a run that is told to stop may take to do so. Supervisors commonly wait 30 seconds.
const GRACE: Duration = Duration::from_secs(20);

pub struct Progress {
    bars: MultiProgress,
    /// The ledger and the run's number in it.
    pub record: Option<(Mutex<Ledger>, i64)>,
    pub with_dates: bool,
    /// Of all the rows that have been read.
    pub bytes: Arc<AtomicU64>,

    is_stopping: Arc<AtomicBool>,
}

impl Progress {
    pub fn new(record: Option<(Ledger, i64)>) -> Self {
        Self {
            bars: MultiProgress::new(),
            record: record.map(|(ledger, run)| (Mutex::new(ledger), run)),
            with_dates: false,
            bytes: Arc::default(),

            is_stopping: Arc::default(),
        }
    }

    /// SIGTERM and Ctrl-C let the commit in hand finish. A second one ends the process at once, which is safe too.
    pub fn stop_on_signals(&self) -> Result<()> {
        for signal in [SIGTERM, SIGINT] {
            let registered = flag::register_conditional_shutdown(signal, 1, self.is_stopping.clone());
            registered
                .and_then(|_| flag::register(signal, self.is_stopping.clone()))
                .context(|| "cannot listen for signals")?;
        }
        let is_stopping = self.is_stopping.clone();
        std::thread::spawn(move || {
            while !is_stopping.load(Ordering::Relaxed) {
                std::thread::sleep(Duration::from_millis(200));
            }
            std::thread::sleep(GRACE);
            output::log("stopped without the commit in hand, which the next run makes");
            std::process::exit(0);
        });
        Ok(())
    }

    /// The data is committed, so a failure to say so must not look like a failed load.
    pub fn end(&self) {
        if let Some(Err(error)) = self.record.as_ref().map(|(ledger, run)| ledger.lock().end(*run)) {
            output::log(format_args!("warning: {error}"));
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        _ = write!(out, "{}", HumanCount(state.per_sec() as u64))
    };
    ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ").with_key("rate", rate)
}

impl Watcher for Progress {
    fn table(&self, label: &str, estimated_rows: Option<u64>) -> Box<dyn Meter> {
        if self.bars.is_hidden() {
            return Box::new(Bar(ProgressBar::hidden(), self.bytes.clone()));
        }
        let bar = match estimated_rows.filter(|&rows| rows > 0) {
            Some(rows) => ProgressBar::new(rows)
                .with_style(style("{prefix} [{wide_bar}] {human_pos} rows, {rate} rows/s, {eta} left")),
            None => ProgressBar::no_length().with_style(style("{prefix} {spinner} {human_pos} rows, {rate} rows/s")),
        };
        let bar = self.bars.add(bar.with_prefix(label.to_owned()).with_finish(ProgressFinish::AndClear));
        bar.enable_steady_tick(Duration::from_millis(200));
        Box::new(Bar(bar, self.bytes.clone()))
    }

    fn tell(&self, flow: &str, news: &str) {
        self.bars.suspend(|| output::log(format_args!("{flow}: {news}")));
    }

    fn errors(&self, flow: &str, target: Option<&str>, events: Events<'_>) {
        if let Some(Err(error)) =
            self.record.as_ref().map(|(ledger, run)| ledger.lock().record_errors(*run, flow, target, events))
        {
            self.bars.suspend(|| output::log(format_args!("warning: {error}")));
        }
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    fn flow_ended(&self, report: &FlowReport) {
        let recorded = self.record.as_ref().map_or(Ok(()), |(ledger, run)| ledger.lock().record(*run, report));
        self.bars.suspend(|| {
            output::log(output::flow_lines(report, self.with_dates));
            if let Err(error) = recorded {
                output::log(format_args!("warning: {error}"));
            }
        });
    }
}

struct Bar(ProgressBar, Arc<AtomicU64>);

impl Meter for Bar {
    fn rows_read(&self, rows: u64, bytes: u64) {
        self.0.inc(rows);
        self.1.fetch_add(bytes, Ordering::Relaxed);
    }

    fn finishing(&self) {
        self.0.set_style(style("{prefix} {spinner} {human_pos} rows read, finishing"));
    }
}
