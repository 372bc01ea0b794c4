//! `init --from`.

use super::Site;

fn propose(site: &Site, layout: &str) -> String {
    let fill = format!("select n, null from {}", Site::numbers(110_000));
    site.write("create table small (id int primary key, dt int); create table big (id int primary key, updated_at timestamp null); create table loose (id int, v int)");
    site.write(&format!("insert into big {fill}; insert into loose select id, id from big; create table plain (id int primary key); insert into plain select id from big"));
    site.dir.ok(&format!("init --from {} --layout {layout}", site.source.connection()));
    site.dir.ok("run");
    site.dir.ok("verify");
    site.dir.read("towpath.yaml")
}

#[test]
fn large_tables_share_a_log_and_the_rest_are_read_whole() {
    for server in ["POSTGRES", "MYSQL"] {
        let project = propose(&need!(Site::new(server, "LAKE")), "mirror");
        assert_eq!(
            (project.matches("capture: log").count(), project.matches("the log has every change").count()),
            (1, 2),
            "{project}"
        );
        assert!(
            project.contains("# 0 rows; small enough to read whole\n  ods_small:") && project.contains("with no key"),
            "{project}"
        );
    }
}

#[test]
fn the_classic_layout_has_daily_partitions() {
    let project = propose(&need!(Site::new("SQLITE", "LAKE")), "classic");
    for wanted in [
        "ods_small_full\n    capture: full\n    load: {partition: ds}",
        "capture: {timestamp: updated_at}",
        "ods_plain_inc\n    capture: diff\n    load: {changelog: {partition: dt}}",
    ] {
        assert!(project.contains(wanted), "{project}");
    }
}
