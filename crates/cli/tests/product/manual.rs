//! The examples, and the sessions that the manual shows.

use std::path::{Path, PathBuf};

use crate::support::{Dir, Output};

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A page's YAML is flows. In its sessions, `cat` shows a file to write, and each other command must print what follows it.
fn replay(page: &str) {
    let (dir, text) = (Dir::new(), std::fs::read_to_string(in_repository(&format!("docs/{page}.md"))).unwrap());
    let (mut project, mut checked) = ("connections: {dw: ./dw, mart: 'sqlite:mart.db'}\nflows:\n".to_owned(), 0);
    for (kind, block) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
        if kind == "yaml" {
            match block.starts_with("standards:") {
                true => project.insert_str(0, block),
                false => project.extend(block.lines().map(|line| format!("  {line}\n"))),
            }
            dir.write("towpath.yaml", &project);
            continue;
        }
        for (line, shown) in block.split("$ ").skip(1).filter_map(|step| step.split_once('\n')) {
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

pages!(calendar: "patterns/calendar", junk: "patterns/junk", shrunken: "patterns/shrunken", static_rows: "patterns/static", hierarchy: "patterns/hierarchy", bridge: "patterns/bridge",
    aggregate: "patterns/aggregate", cube: "patterns/cube", vault: "patterns/vault", propagation: "patterns/propagation");

pages!(columns: "quality/columns", checks: "quality/checks", errors: "quality/errors", dedup: "quality/dedup", conforming: "quality/conforming");

/// Leaves out what a run of the example has made.
fn copy_example(folder: &Path, dir: &Dir, to: &str) {
    for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = format!("{to}/{}", entry.file_name().display());
        if entry.path().is_file() {
            dir.write(&name, std::fs::read(entry.path()).unwrap());
        } else if !name.ends_with("warehouse") && !name.ends_with(".towpath") {
            copy_example(&entry.path(), dir, &name);
        }
    }
}

/// Loads the shop twice, with a late move between, and expects the demo's own figures.
fn example(name: &str) -> Dir {
    let dir = Dir::new();
    copy_example(&in_repository(&format!("examples/{name}")), &dir, name);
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

#[test]
fn the_customers_example() {
    let dir = Dir::new();
    copy_example(&in_repository("examples/customers"), &dir, ".");
    dir.ok("check");
    dir.ok("run");
    let members = "select name, sex, phone, born, city from dw.dim_customer where is_current and customer_key > 0 order by member_id";
    assert_eq!(
        dir.query(members),
        "张伟,M,*******8000,1980-01-01,深圳\n欧阳娜,F,*******9000,1992-03-15,北京\n曾小明,M,*******7000,1975-02-28,成都\n\
        李静,F,,1988-11-11,杭州\n王芳,,*******5000,1990-09-09,广州\n李静,F,*******6000,2001-02-02,杭州\n陈磊,M,*******4000,1985-07-07,上海"
    );
    let both = "select member_id, minutes, total from dw.fact_call join dw.fact_order using (customer_key) join dw.dim_customer using (customer_key) order by 1";
    assert_eq!(dir.query(both), "1,12,120.50\n2,5,80.00");
    dir.ok("match dim_customer --same dw.crm:4 u103");
    dir.ok("run");
    assert_eq!(dir.query(both), "1,12,120.50\n2,5,80.00\n4,8,42.00");
    assert_eq!(
        dir.query(
            "select rows_read, rows_rejected, quality, failed_checks from dw.fact_call_audit order by audit_key limit 1"
        ),
        "4,1,0.7500,range(minutes)"
    );
    dir.ok("verify");
}
