use serde_json::{Value, json};

use super::lake;
use crate::support::Dir;

fn profile(dir: &Dir, line: &str) -> Value {
    serde_json::from_str(&dir.ok(&format!("profile --json {line}")).out).unwrap()
}

#[test]
fn a_small_table_is_exact_and_its_checks_can_be_pasted() {
    let site = lake();
    site.write(&format!("create table customers (id integer primary key, code text, note text, born date, y text);
        create table orders (id int, customer_id int, units int);
        insert into customers select n, 'AB-' || (1000 + n), case n % 4 when 0 then ' ' when 1 then '上海' end, case n when 1 then '2999-01-01' else '2000-01-01' end, 'no' from {0};
        insert into orders select n, n % 20 + 1, n % 3 + 1 from {0}", crate::capture::Site::numbers(100)));
    site.flows("");
    let found = profile(&site.dir, "s");
    let (columns, pick) = (&found[0]["columns"], |column: &Value, names: &[&str]| {
        Value::from_iter(names.iter().map(|name| column[name].clone()))
    });
    assert_eq!(
        pick(&columns[0], &["distinct", "min", "max", "quantiles", "estimates"]),
        json!([100, "1", "100", ["5", "25", "50", "75", "95"], []])
    );
    assert_eq!(columns[1]["patterns"], json!([{"value": "AA-9999", "rows": 100}]));
    assert_eq!(
        pick(&columns[2], &["nulls", "blanks", "distinct", "lengths"]),
        json!([50, 25, 2, {"min": 1, "mean": 1.5, "max": 2}])
    );
    assert_eq!(
        (&columns[3]["future"], &columns[3]["top"][0]),
        (&json!(1), &json!({"value": "2000-01-01", "rows": 99}))
    );
    assert_eq!(
        found[0]["keys"],
        json!([{"columns": ["id"], "is_estimate": false}, {"columns": ["code"], "is_estimate": false}])
    );
    assert_eq!(
        found[1]["foreign_keys"],
        json!([{"column": "customer_id", "table": "s.customers", "key": "id", "found": 1.0, "is_estimate": false}])
    );
    for (at, table) in ["customers", "orders"].into_iter().enumerate() {
        let checks: String = found[at]["checks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|check| format!("\n      - {}", check.as_str().unwrap()))
            .collect();
        site.flows(&format!("f:\n    from: s.{table}\n    to: d.{table}\n    checks:{checks}")).run();
        assert_eq!(
            site.dir.query("select count(*), sum(failures) from ledger.quality"),
            ["7,1", "5,0"][at],
            "{checks}"
        );
    }
    assert!(site.dir.ok("profile sqlite:source.db --table orders").out.contains("candidate key: id"));
}

#[test]
fn estimates_are_close_and_marked_and_keys_are_certain() {
    let dir = Dir::new();
    let rows = (0..200_000).map(|at| {
        format!(
            "{},{},{},{}\n",
            at / 4,
            at % 4,
            if at == 123_456 { 0 } else { at },
            if at % 2 == 0 { "same".to_owned() } else { format!("v{at}") }
        )
    });
    dir.write("in.csv", "a,b,nearly,t\n".to_owned() + &rows.collect::<String>());
    let found = &profile(&dir, "in.csv")[0];
    let is_near = |value: &Value, truth: f64| {
        (value.to_string().trim_matches('"').parse::<f64>().unwrap() / truth - 1.0).abs() < 0.04
    };
    let [a, b, _, t] = [0, 1, 2, 3].map(|at| &found["columns"][at]);
    assert!(
        is_near(&a["distinct"], 50_000.0)
            && is_near(&a["quantiles"][2], 25_000.0)
            && is_near(&t["top"][0]["rows"], 100_000.0),
        "{found}"
    );
    assert_eq!(
        (&a["estimates"][0], &b["estimates"], &a["max"], t["top"].as_array().unwrap().len()),
        (&json!("distinct"), &json!([]), &json!("49999"), 1)
    );
    assert_eq!(found["keys"], json!([{"columns": ["a", "b"], "is_estimate": false}]));
    assert!(dir.ok("profile in.csv").out.contains("~ marks an estimate"));
}

#[test]
fn the_page_shows_values_as_text() {
    let dir = Dir::new();
    dir.write("in.csv", "<i>,n\n<script>alert(1)</script>,1\n\"\"\" onload=\"\"x\",2\n").write("none.csv", "a,b\n");
    dir.write("page.html", dir.ok("profile in.csv --format html").out);
    assert_eq!(profile(&dir, "none.csv")[0]["rows"], 0);
    let tags = need!(dir.python("import xml.etree.ElementTree as xml
page = xml.fromstring(open('page.html').read().split('\\n', 1)[1])
print(sorted({tag.tag for tag in page.iter()} & {'script', 'i', 'link', 'img', 'rect'}), '<script>alert(1)</script>' in ''.join(page.itertext()))"));
    assert_eq!(tags, "['rect'] True");
}
