//! Named moments at which a test can kill or hold the process.
//!
//! `TOWPATH_FAILPOINT=NAME` aborts there, `NAME:2` the second time, and `NAME:wait` says so on
//! standard error and waits for a line on standard input.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

static SETTING: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("TOWPATH_FAILPOINT").ok());
static HITS: AtomicUsize = AtomicUsize::new(0);

pub fn reach(name: &str) {
    let Some(setting) = SETTING.as_deref() else { return };
    let (point, action) = setting.split_once(':').unwrap_or((setting, "1"));
    if point != name {
        return;
    }
    let hit = HITS.fetch_add(1, Ordering::SeqCst) + 1;
    if action == "wait" && hit == 1 {
        eprintln!("waiting at {name}");
        let _ = std::io::stdin().read_line(&mut String::new());
    } else if action.parse() == Ok(hit) {
        std::process::abort();
    }
}
