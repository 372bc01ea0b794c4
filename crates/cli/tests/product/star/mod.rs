//! The warehouse's patterns. The numbers in comments are those of the cases that other tools' users have reported.

/// Runs each case into each kind of target, from SQLite.
macro_rules! into_each {
    ($($case:ident),* $(,)?) => {
        into_each!(@targets [$($case),*] lake: "LAKE", postgres: "POSTGRES", mysql: "MYSQL", sqlite: "SQLITE");
    };
    (@targets $cases:tt $($name:ident: $target:literal),*) => {$(
        mod $name {
            into_each!(@cases $target, $cases);
        }
    )*};
    (@cases $target:literal, [$($case:ident),*]) => {$(
        #[test]
        fn $case() {
            super::$case(need!(crate::capture::Site::new("SQLITE", $target)));
        }
    )*};
}

mod captured;
mod dimensions;
mod facts;
mod lake_log;
mod navigation;
mod patterns;
mod plain;
mod property;
mod property_of_patterns;

use crate::capture::Site;

impl Site {
    /// The rows of a query of the target `d`, in its order, on one line. Every target spells them alike.
    #[track_caller]
    fn ask(&self, sql: &str) -> String {
        self.dir.query(sql).replace('\n', " ")
    }

    #[track_caller]
    fn on(&self, day: u32) -> String {
        self.dir.ok(&format!("run --date 2026-05-{day:02}")).err
    }
}

/// An expression for the day of an instant in Shanghai, in May 2026.
fn day(column: &str) -> String {
    format!("cast(floor((date_part('epoch', {column}) - 1777564800) / 86400) + 1 as bigint)")
}

/// A member's versions as `value,from,to`.
fn versions(site: &Site, column: &str) -> String {
    let (from, to) = (day("valid_from"), day("valid_to"));
    site.ask(&format!("select {column}, {from} as f, {to} as t from d.dim_c where c_key <> 0 order by id, version"))
}
