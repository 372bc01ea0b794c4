//! Routes for rows.

use crate::support::Dir;

const PROJECT: &str = "connections: {hub: hub, one: 'sqlite:one.db', two: 'sqlite:down/two.db', three: three}
flows:
  orders:
    from: t.csv
    to: hub.orders
    key: id
    capture: diff
    routes:
      - {where: \"kind = 'A'\", to: [one, two]}
      - {where: sum > 100, to: two}
      - {where: \"kind in (select kind from 'rules.csv' where node = :destination)\", to: three}
";

#[test]
fn rows_follow_their_rules_and_a_dead_destination_catches_up() {
    let dir = Dir::new();
    let ids = |table: &str| dir.query(&format!("select id from {table} order by id")).replace('\n', " ");
    dir.write("towpath.yaml", PROJECT).write("rules.csv", "kind,node\nB,three\nC,one\n").write("down", "");
    dir.write("t.csv", "id,kind,sum\n1,A,1\n2,B,200\n3,C,1\n4,,\n").fails(
        "run orders",
        1,
        &["orders_to_two_orders: failed", "orders_unrouted: 2 rows"],
    );
    assert_eq!([ids("one.orders"), ids("three.orders"), ids("hub.orders_unrouted")], ["1", "2", "3 4"]);

    std::fs::remove_file(dir.path("down")).unwrap();
    std::fs::create_dir(dir.path("down")).unwrap();
    dir.write("t.csv", "id,kind,sum\n1,B,1\n2,B,200\n3,C,1\n4,A,\n")
        .write("rules.csv", "kind,node\nC,three\n")
        .ok("run");
    assert_eq!(
        [ids("one.orders"), ids("two.orders"), ids("three.orders"), ids("hub.orders_unrouted")],
        ["4", "2 4", "3", "1"]
    );
}

#[test]
fn a_destination_may_lose_its_last_row() {
    let dir = Dir::new();
    let flow = "{from: t.csv, to: hub.t, key: id, routes: [{where: \"kind = 'B'\", to: edge}]}";
    dir.write(
        "towpath.yaml",
        format!("connections: {{hub: 'sqlite:hub.db', edge: 'sqlite:edge.db'}}\nflows:\n  t: {flow}"),
    );
    for (kind, count) in [("B", "1"), ("A", "0")] {
        dir.write("t.csv", format!("id,kind\n1,{kind}\n")).ok("run");
        assert_eq!(dir.query("select count(*) from edge.t"), count);
    }
}
