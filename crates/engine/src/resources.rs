//! How much runs at once, and the threads that run it.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex};
use towpath_core::{Error, Result, Room};

/// About what one worker holds: a split, its batches, and what it has encoded.
const WORKER_BYTES: u64 = 64 << 20;
/// More connections than this for one table burden a server more than they speed the read.
const MOST_WORKERS: usize = 16;

pub struct Resources {
    pub memory: u64,
    /// For the changes that wait for a commit.
    pub room: Room,
    /// The threads that can usefully compute at once.
    threads: usize,
    /// The tables that may load at once, in all flows. They spend much of their time waiting for servers.
    pub tables: usize,
    loading: Turns,
    /// Each running flow holds connections of its own.
    pub flows: Turns,
    /// Held while a flow's lock is taken only to look, so that its tables do not take each other for a run.
    pub peeking: Mutex<()>,
}

/// Lets only so many callers work at once.
pub struct Turns {
    most: usize,
    taken: Mutex<usize>,
    freed: Condvar,
}

impl Turns {
    fn new(most: usize) -> Self {
        Self { most, taken: Mutex::new(0), freed: Condvar::new() }
    }

    /// Waits for a turn, and tells `work` how many are then taken.
    pub fn take<T>(&self, work: impl FnOnce(usize) -> T) -> T {
        let mut taken = self.taken.lock();
        self.freed.wait_while(&mut taken, |taken| *taken >= self.most);
        *taken += 1;
        let now = *taken;
        drop(taken);
        let done = work(now);
        *self.taken.lock() -= 1;
        self.freed.notify_one();
        done
    }
}

impl Resources {
    pub fn new(memory: Option<u64>) -> Self {
        let memory = memory.unwrap_or_else(|| {
            let mut system = sysinfo::System::new();
            system.refresh_memory();
            system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) / 2
        });
        let affordable = (memory / WORKER_BYTES).max(1) as usize;
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS).min(affordable);
        let tables = threads.clamp(4, 8).min(affordable.div_ceil(2));
        Self {
            memory,
            room: Room::new(memory / 4),
            threads,
            tables,
            loading: Turns::new(tables),
            flows: Turns::new(tables.min(4)),
            peeking: Mutex::default(),
        }
    }

    /// Waits for room to load one more table, and gives `work` the number of workers that it may use.
    pub fn with_turn<T>(&self, work: impl FnOnce(usize) -> T) -> T {
        self.loading.take(|loading| work((self.threads / loading).max(self.threads.min(2))))
    }

    pub fn threads(&self) -> usize {
        self.threads
    }
}

/// The first failure among some threads, which tells the others to stop.
#[derive(Default)]
pub struct Failure(Mutex<Option<Error>>);

impl Failure {
    /// Fails as cancelled if another thread has failed.
    pub fn check(&self) -> Result<()> {
        if self.0.lock().is_some() { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Runs `work` on `threads` threads, this one among them.
    pub fn run(&self, threads: usize, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
        let work = || work().unwrap_or_else(|error| error.keep_first(&mut self.0.lock()));
        std::thread::scope(|scope| {
            for _ in 1..threads {
                scope.spawn(work);
            }
            work();
        });
        self.0.lock().clone().map_or(Ok(()), Err)
    }

    /// Maps the items on up to `threads` threads, keeping their order.
    pub fn map<T: Sync, R: Send>(
        &self,
        threads: usize,
        items: &[T],
        work: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        self.run(threads.min(items.len()), || {
            loop {
                let at = next.fetch_add(1, Ordering::Relaxed);
                let Some(item) = items.get(at) else { return Ok(()) };
                self.check()?;
                let result = work(item)?;
                results.lock().push((at, result));
            }
        })?;
        let mut results = results.into_inner();
        results.sort_by_key(|(at, _)| *at);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}
