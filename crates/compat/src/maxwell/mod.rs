//! Maxwell's program. Its consumers count on the order across tables and on each row's place in its transaction, which a
//! flow does not keep. So this relays the binlog itself, with the flows' decoder, encoder and producer.

mod bootstrap;
mod config;
mod definitions;
mod filter;
mod flow;
mod outlet;
mod partition;
mod relay;
mod store;

use std::sync::mpsc;
use std::time::{Duration, Instant};

use towpath_core::{Error, ErrorKind, Result};
use towpath_mysql::tail::{Bookmark, Chunk, Server, Start, Tail};

pub use bootstrap::request as request_bootstrap;
pub use config::Config;
pub(crate) use flow::translate;

use relay::Relay;
use store::Store;

/// The position is stored after so many rows, and otherwise this often.
const MOST_ROWS: u64 = 200_000;
const STORE_EVERY: Duration = Duration::from_secs(1);
/// Storing it writes to the binlog, so a position that has only passed other rows is stored seldom.
const IDLE_STORE_EVERY: Duration = Duration::from_secs(60);
const POLL_EVERY: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub trait Host: Sync {
    fn tell(&self, news: &str);

    fn is_stopping(&self) -> bool;
}

/// Runs until it is told to stop, or standard output is closed.
pub fn run(config: &Config, host: &dyn Host) -> Result<()> {
    config.notes.iter().for_each(|note| host.tell(note));
    let (mut sent, mut failures) = (None, 0);
    loop {
        let earlier = sent.as_ref().map(|own: &Bookmark| own.cursor.position);
        match session(config, host, &mut sent) {
            Err(error) if error.kind == ErrorKind::Cancelled => return Ok(()),
            Err(error) if error.kind == ErrorKind::Passing && sent.is_some() && !config.ends && !host.is_stopping() => {
                failures = if earlier == sent.as_ref().map(|own| own.cursor.position) { failures + 1 } else { 0 };
                let (wait, since) =
                    ((Duration::from_millis(100) * 2u32.pow(failures.min(10))).min(LONGEST_PAUSE), Instant::now());
                host.tell(&format!("{}; trying again in {:.1} s", Error { hint: None, ..error }, wait.as_secs_f64()));
                while since.elapsed() < wait && !host.is_stopping() {
                    std::thread::sleep(POLL_EVERY);
                }
            }
            ended => return ended,
        }
    }
}

/// `sent` is the place up to which all has been acknowledged.
fn session(config: &Config, host: &dyn Host, sent: &mut Option<Bookmark>) -> Result<()> {
    let (server, connector) = (Server::new(&config.source_url)?, Store::connect(config)?);
    let mut store = Store::open(config, &*connector)?;
    let start = sent.clone().map_or_else(|| store.start(&server, host), |bookmark| Ok(Start::After(bookmark)))?;
    let wanted = |database: &str, table: Option<&str>| config.wants(database, table);
    let (mut tail, mut relay) = (server.tail(start, &wanted)?, Relay::new(config)?);
    store.keep(sent.insert(tail.bookmark()?))?;
    let (mut stored_at, mut requests_due, mut unstored) = (Instant::now(), Instant::now(), 0);
    let mut head = tail.head()?;
    loop {
        let is_behind = tail.position() < head;
        if is_behind {
            unstored += pass(&mut tail, head, &mut relay)?;
        } else if Instant::now() >= requests_due || config.ends {
            store.serve_requests(&mut relay, host)?;
            requests_due = Instant::now() + STORE_EVERY;
        }
        let is_ending = host.is_stopping() || (config.ends && !is_behind);
        let has_moved = || sent.as_ref().is_some_and(|own| own.cursor.position != tail.position());
        let is_due = stored_at.elapsed() >= if unstored > 0 { STORE_EVERY } else { IDLE_STORE_EVERY };
        if (is_due || is_ending || unstored >= MOST_ROWS) && has_moved() {
            relay.outlet.flush()?;
            store.keep(sent.insert(tail.bookmark()?))?;
            (stored_at, unstored) = (Instant::now(), 0);
        }
        if is_ending {
            return Ok(());
        }
        if !is_behind {
            std::thread::sleep(POLL_EVERY);
            head = tail.head()?;
        }
    }
}

/// Decodes on another thread while this one encodes and sends. Returns the number of messages.
fn pass(tail: &mut Tail, head: towpath_core::Position, relay: &mut Relay) -> Result<u64> {
    let (sender, chunks) = mpsc::sync_channel::<Chunk>(2);
    std::thread::scope(|scope| {
        let reader = scope
            .spawn(move || tail.read(head, MOST_ROWS, &mut |chunk| sender.send(chunk).map_err(|_| Error::cancelled())));
        let count = chunks.into_iter().map(|chunk| relay.send(&chunk)).sum::<Result<u64>>();
        let read = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        count.and_then(|count| read.map(|()| count))
    })
}
