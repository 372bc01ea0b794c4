//! Rules for columns, checks, rejected rows, duplicates and profiles.

mod captured;
mod checks;
mod columns;
mod conforming;
mod duplicates;
mod masks;
mod profile;
mod replay;

use crate::capture::Site;

/// One flow `f`, from a CSV file into the table `t`.
fn with_csv<'a>(site: &'a Site, rows: &str, settings: &str) -> &'a Site {
    site.dir.write("in.csv", rows);
    site.flows(&format!("f: {{from: ./in.csv, to: d.t, {settings}}}"))
}

fn lake() -> Site {
    Site::new("SQLITE", "LAKE").unwrap()
}

/// The rows read, loaded, rejected, filtered and merged by the last run of `f`.
fn account(site: &Site) -> String {
    let sums = ["read", "loaded", "rejected", "filtered", "merged"]
        .map(|what| format!("sum(rows_{what}) as {what}_rows"))
        .join(", ");
    site.dir.query(&format!("select {sums} from ledger.loads where flow = 'f' group by run order by run desc limit 1"))
}
