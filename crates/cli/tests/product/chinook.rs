//! The Chinook sample database makes a round trip. It is read from `../shared`, where that exists.

use std::io::Write;

use crate::support::{Database, Dir};

#[test]
fn chinook_goes_through_every_database_and_comes_back_the_same() {
    let Ok(script) =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/chinook/Chinook_MySql.sql"))
    else {
        let _ = writeln!(std::io::stderr(), "left out: the Chinook round trip, which needs ../shared/data/chinook");
        return;
    };
    let (first, postgres, last, dir) =
        (need!(Database::on("MYSQL")), need!(Database::on("POSTGRES")), need!(Database::on("MYSQL")), Dir::new());
    first.sql(&script.replace("`Chinook`", &first.name));
    let hops = ["first", "pg", "lake", "lite", "last"]
        .windows(2)
        .map(|hop| format!("  to_{1}: {{from: {0}.*, to: {1}, load: upsert}}\n", hop[0], hop[1]))
        .collect::<String>();
    let connections = format!(
        "{{first: '{}', pg: '{}', lake: ./lake, lite: 'sqlite:chinook.db', last: '{}'}}",
        first.url(),
        postgres.url(),
        last.url()
    );
    dir.write("towpath.yaml", format!("connections: {connections}\nflows:\n{hops}"));

    for change in [
        "",
        "update Track set UnitPrice = 1.49, Composer = '作曲家' where TrackId % 100 = 0; update Invoice set Total = Total + 1 where InvoiceId = 1",
    ] {
        first.sql(change);
        dir.ok("run");
        assert_eq!(dir.ok("verify").out.lines().count(), 4 * 11);
        for table in first.tables().split(' ') {
            let rows = format!("select * from {table} order by 1, 2");
            let expected = first.sql(&rows).replace(".000000", "");
            assert_eq!(last.sql(&rows).replace(".000000", ""), expected, "{table}");
            let code = format!(
                "for row in query('lake/{table}', 'select * from t order by 1, 2'): print(*['NULL' if v is None else v for v in row.values()], sep='|')"
            );
            assert_eq!(need!(dir.python(&code)), expected.trim_end(), "{table}");
        }
    }
    assert!(dir.list("lake/Track").iter().any(|name| name.starts_with("deletion_vector")));
}
