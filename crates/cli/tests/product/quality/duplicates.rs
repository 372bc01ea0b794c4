use std::collections::HashMap;

use super::{account, lake, with_csv};
use crate::capture::Site;
use crate::support::{Dir, provided};

#[test]
fn each_rule_picks_its_survivor() {
    let site = lake();
    site.dir
        .write("a.csv", "k,at,v\n1,2,\"\"\n1,1,bb\n1,,zzzz\n2,1,x\n")
        .write("b.csv", "k,at,v\n1,5,c\n1,3,ddd\n1,4,ddd\n");
    for (settings, expected) in [
        ("", "\"\""),
        ("keep: last", "ddd"),
        ("order: at", "bb"),
        ("order: at, keep: last", "c"),
        ("order: at, keep: last, survive: {v: source}", "bb"),
        ("order: at, survive: {v: newest}", "c"),
        ("survive: {v: frequent}", "ddd"),
        ("survive: {'*': longest}", "zzzz"),
    ] {
        site.flows(&format!("f: {{from: [./a.csv, ./b.csv], to: d.t, key: k, dedup: {{by: k, {settings}}}}}")).run();
        assert_eq!(
            (site.dir.query("select v from d.t order by k"), account(&site)),
            (format!("{expected}\nx"), "7,2,0,0,5".to_owned()),
            "{settings}"
        );
    }
    assert!(site.dir.ok("errors --severity merge --format csv").out.contains("the same k as the row that is kept"));
}

fn a_rejected_duplicate_holds_nothing_back(site: Site) {
    for (at, load) in ["upsert, missing: delete", "dimension"].into_iter().enumerate() {
        let flow = format!(
            "f: {{from: ./in.csv, to: d.t{at}, load: {load}, dedup: {{by: k}}, checks: [{{assert: v > 0, else: reject}}, {{unique: v, else: reject}}]}}"
        );
        site.flows(&flow).dir.write("in.csv", "k,v\n1,1\n1,1\n2,2\n3,3\n").ok("run");
        site.dir.write("in.csv", "k,v\n1,-1\n1,5\n2,-2\n2,-3\n3,6\n4,6\n").ok("run");
        assert_eq!(site.rows(&format!("select k, v from t{at} where k > 0")), "1|5 2|2 3|3");
    }
}

into_each!(a_rejected_duplicate_holds_nothing_back);

#[test]
fn verdicts_outrank_scores_and_chains() {
    let site = lake();
    let settings = "key: id, dedup: {match: {block: [\"'all'\"], compare: {name: edit}, threshold: 0.7}}";
    let members = || site.rows("select natural_key, member_id from t_matches");
    with_csv(&site, "id,name\n1,abcdefgh\n2,abcdefgx\n3,abcdefxx\n4,other\n", settings).run();
    assert_eq!(members(), "1|1 2|1 3|1 4|2");
    site.dir.ok("match f --different 1 3");
    site.dir.ok("match f --same in.csv:4 ./in.csv:3");
    site.dir.fails("match f --same 1 4", 2, &["both the same and different"]);
    site.dir.fails("match f --same 1 9", 2, &["no record `9`"]);
    site.run();
    assert_eq!(members(), "1|1 2|1 3|2 4|2");
    assert!(site.dir.ok("match f 4").out.contains("a verdict"));
    site.dir.ok("match f --same 3 1");
    site.run();
    assert_eq!((members().as_str(), site.rows("select member_id from t").as_str()), ("1|1 2|1 3|1 4|1", "1"));
    site.dir.ok("match f --different 3 4");
    site.run();
    assert_eq!(members(), "1|1 2|1 3|1 4|2");
    with_csv(&site, "id,name\n1,a\n1,b\n", settings).dir.fails("run", 1, &["more than one record in.csv:1"]);
}

#[test]
fn a_crowded_block_still_finds_its_twins() {
    let (site, rows): (_, String) =
        (lake(), (0..6000).map(|id| format!("{id},0,{:x}\n", (id % 3000 + 1) * 0x9e37_79b9_7f4a_u64)).collect());
    let said = with_csv(
        &site,
        &format!("id,phone,name\n{rows}"),
        "key: id, dedup: {match: {block: [phone], compare: {name: edit}, threshold: 0.95}}",
    )
    .run();
    assert!(said.contains("6,000 records, each compared with only the next 50"), "{said}");
    assert_eq!(account(&site), "6000,3000,0,0,3000");
}

/// The manual's flow was tuned on FEBRL's first two sets.
#[test]
fn the_manuals_flow_matches_febrl() {
    let (folder, page) = (
        need!(provided("FEBRL")),
        std::fs::read_to_string(crate::manual::in_repository("docs/quality/dedup.md")).unwrap(),
    );
    let flow = page.split("```yml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap().replace('\n', "\n  ");
    for names in [&["dataset3"][..], &["dataset4a", "dataset4b"]] {
        let files = names.iter().map(|name| std::fs::read_to_string(format!("{folder}/{name}.csv")).unwrap());
        let lines = files.enumerate().flat_map(|(at, text)| {
            text.lines().skip(at).map(|line| line.replace(", ", ",") + "\n").collect::<Vec<_>>()
        });
        let dir = Dir::new();
        dir.write("febrl.csv", lines.collect::<String>())
            .write("towpath.yaml", format!("connections: {{dw: ./dw}}\nflows:\n  {flow}"))
            .ok("run");
        let found = dir.query("select split_part(natural_key, '-', 2), member_id from dw.febrl_matches");
        let pairs = |group: &dyn Fn(&str) -> &str| {
            let mut sizes = HashMap::<_, f64>::new();
            found.lines().for_each(|line| *sizes.entry(group(line)).or_default() += 1.0);
            sizes.values().map(|size| size * (size - 1.0) / 2.0).sum::<f64>()
        };
        let f1 = 2.0 * pairs(&|line| line)
            / (pairs(&|line| line.split_once(',').unwrap().0) + pairs(&|line| line.split_once(',').unwrap().1));
        assert!(f1 >= 0.98, "{names:?}: {f1}");
    }
}

#[test]
fn blanks_stay_apart_and_a_merged_row_is_checked() {
    let site = lake();
    with_csv(&site, "id,k,lo,hi\n1,a,9,\n2,a,1,2\n3,\"\",1,2\n4,\"\",1,2\n", "key: id, dedup: {by: k}").run();
    assert_eq!(site.rows("select id from t"), "1 3 4");
    let rows = site.dir.read("in.csv");
    with_csv(&site, &rows, "dedup: {by: k, survive: {hi: source}}, checks: [assert: lo <= hi]").dir.fails(
        "run",
        1,
        &["lo = 9, hi = 2"],
    );
    with_csv(&site, &rows, "key: id, load: upsert, dedup: {by: k}").dir.fails("run", 2, &["missing: delete"]);
}

#[test]
fn a_files_name_does_not_depend_on_the_current_folder() {
    let dir = Dir::new();
    dir.write("p/a.csv", "id\n1\n").write("p/b.csv", "id\n1\n");
    dir.write(
        "p/towpath.yaml",
        "connections: {d: ./d}\nflows: {f: {from: [./a.csv, ./b.csv], to: d.t, key: id, load: upsert}}",
    );
    dir.ok("run -C p");
    dir.ok(&format!("run -C {}", dir.path("p").display()));
    assert_eq!(dir.ok("sql -C p --format csv 'select _source from d.t order by 1'").out, "_source\na.csv\nb.csv\n");
}
