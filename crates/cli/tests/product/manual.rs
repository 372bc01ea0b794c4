//! The examples, and the sessions that the manual shows.

use std::path::{Path, PathBuf};

use crate::support::{Dir, Output};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A page's YAML is flows. In its sessions, `cat` shows a file to write, and each other command must print what follows it.
fn replay(page: &str) {
    let (dir, text) =
        (Dir::new(), std::fs::read_to_string(in_repository(&format!("docs/patterns/{page}.md"))).unwrap());
    let (mut project, mut checked) = ("connections: {dw: ./dw, mart: 'sqlite:mart.db'}\nflows:\n".to_owned(), 0);
    for (kind, block) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
        if kind == "yaml" {
            project.extend(block.lines().map(|line| format!("  {line}\n")));
            dir.write("towpath.yaml", &project);
            continue;
        }
        for (line, shown) in block.split("$ ").filter_map(|step| step.split_once('\n')) {
            if let Some(file) = line.strip_prefix("cat ") {
                dir.write(file, shown);
                continue;
            }
            let mut parts = line.strip_prefix("towpath ").unwrap().split('"');
            let output = Output::from(dir.command(parts.next().unwrap()).args(parts.next()).output().unwrap());
            assert_eq!((output.code, output.out.as_str()), (Some(0), shown), "{line}\n{}", output.err);
            checked += shown.len();
        }
    }
    assert!(checked > 0);
    dir.ok("verify");
    dir.ok("check");
}

macro_rules! pages {
    ($($case:ident: $page:literal),*) => {$(
        #[test]
        fn $case() {
            replay($page);
        }
    )*};
}

pages!(calendar: "calendar", junk: "junk", shrunken: "shrunken", static_rows: "static", hierarchy: "hierarchy", bridge: "bridge",
    aggregate: "aggregate", cube: "cube", vault: "vault", propagation: "propagation");

/// Loads the shop twice, with a late move between, and expects the demo's own figures.
fn example(name: &str) -> Dir {
    let dir = Dir::new();
    for file in std::fs::read_dir(in_repository(&format!("examples/{name}"))).unwrap().map(Result::unwrap) {
        if file.path().is_file() {
            dir.write(&format!("{name}/{}", file.file_name().display()), std::fs::read(file.path()).unwrap());
        }
    }
    let sales = |project| {
        dir.ok(&format!(
            "sql --project {project} --format csv 'select city, orders, revenue from dw.sales_by_city order by city'"
        ))
        .out
    };
    for _ in 0..2 {
        dir.ok("demo shop");
        dir.ok(&format!("check --project {name}"));
        dir.ok(&format!("run --project {name}"));
    }
    // Customer 1 moved before this project's first run, so the two stars would place those orders differently.
    dir.sqlite("shop/shop.db", "delete from orders where customer_id = 1 or id % 7 = 0; update orders set customer_id = 2, total = 1 where id % 11 = 0");
    dir.ok("run --project shop");
    dir.ok(&format!("run --project {name}"));
    assert_eq!(sales(name), sales("shop"));
    assert!(sales(name).contains("杭州"));
    dir.ok(&format!("verify --project {name}"));
    dir
}

#[test]
fn the_star_example() {
    let dir = example("star");
    let plan = dir.ok("sql --project star --format csv 'explain select year_month, sum(total) from dw.fact_order join dw.dim_date using (date_key) group by 1'").out;
    assert!(plan.contains("dw.sales_by_month") && !plan.contains("TableScan: dw.fact_order"), "{plan}");
    dir.write("schema.xml", dir.ok("mondrian --project star").out);
    let described = need!(dir.python(
        "import xml.etree.ElementTree as xml
schema = xml.parse('schema.xml')
print(*[usage.get('foreignKey') + '>' + schema.find(f\"Dimension[@name='{usage.get('source')}']/Hierarchy\").get('primaryKey') for usage in schema.iter('DimensionUsage')])
print(*[measure.get('column') + ':' + measure.get('aggregator') for measure in schema.iter('Measure')])"
    ));
    assert_eq!(
        described,
        "date_key>date_key time_key>time_key customer_key>customer_key product_key>product_key flags_key>flags_key\nquantity:sum total:sum audit_key:count"
    );
}

#[test]
fn the_vault_example() {
    example("vault");
}
