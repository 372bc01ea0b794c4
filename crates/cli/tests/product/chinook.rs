//! The Chinook sample database makes a round trip, and a star. It is read from `../shared`, where that exists.

use std::io::Write;

use crate::support::{Database, Dir};

fn script() -> Option<String> {
    let script =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/chinook/Chinook_MySql.sql"));
    script
        .inspect_err(|_| {
            _ = writeln!(std::io::stderr(), "left out: a test of Chinook, which needs ../shared/data/chinook")
        })
        .ok()
}

#[test]
fn chinook_goes_through_every_database_and_comes_back_the_same() {
    let script = need!(script());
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

const STAR: &str = "
  customer: {from: s.Customer, to: d.dim_customer, load: {dimension: {track: [City, Country]}}}
  employee: {from: s.Employee, to: d.dim_employee, load: dimension}
  track:
    select: select t.TrackId, t.Name, g.Name as Genre from s.Track t left join s.Genre g using (GenreId)
    to: d.dim_track
    key: TrackId
    load: dimension
  sales:
    select: |
      select InvoiceLineId, i.CustomerId, SupportRepId, TrackId, InvoiceDate, UnitPrice * Quantity as Amount
      from s.InvoiceLine join s.Invoice i using (InvoiceId) join s.Customer c on c.CustomerId = i.CustomerId
    to: d.fact_sales
    key: InvoiceLineId
    load:
      fact:
        at: InvoiceDate
        dimensions:
          customer_key: {flow: customer, by: CustomerId}
          employee_key: {flow: employee, by: SupportRepId}
          track_key: {flow: track, by: TrackId}
";

#[test]
fn chinook_loads_as_a_star_whose_totals_match() {
    let (script, source, target, dir) =
        (need!(script()), need!(Database::on("MYSQL")), need!(Database::on("POSTGRES")), Dir::new());
    source.sql(&script.replace("`Chinook`", &source.name));
    dir.write("towpath.yaml", format!("connections: {{s: '{}', d: '{}'}}\nflows:{STAR}", source.url(), target.url()))
        .ok("run");
    let sorted = |rows: String| rows.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>();
    let by_source = source.sql("select c.Country, e.LastName, g.Name, sum(l.UnitPrice * Quantity) from InvoiceLine l join Invoice using (InvoiceId) join Customer c using (CustomerId) \
         join Employee e on EmployeeId = SupportRepId join Track using (TrackId) join Genre g using (GenreId) group by 1, 2, 3");
    let by_star = target.sql(r#"select c."Country", e."LastName", "Genre", sum("Amount") from fact_sales join dim_customer c using (customer_key)
        join dim_employee e using (employee_key) join dim_track using (track_key) group by 1, 2, 3"#);
    assert_eq!(sorted(by_star), sorted(by_source));
    assert_eq!(target.sql(r#"select sum("Amount") from fact_sales"#), source.sql("select sum(Total) from Invoice"));
    dir.ok("verify");
}
