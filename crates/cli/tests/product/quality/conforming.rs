//! Two systems feed one dimension, in any order, and their facts follow.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::capture::Site;

const STAR: &str = "dim_c: {from: [s.a, s.b], to: d.dim_c, load: {dimension: {track: phone}},
    dedup: {match: {block: [phone], compare: {phone: exact}, threshold: 1}}}
  fa: {from: s.fa, to: d.fa, capture: trigger, load: {fact: {dimensions: {c_key: {flow: dim_c, source: s.a, by: c}}}}}
  fb: {from: s.fb, to: d.fb, load: {fact: {dimensions: {c_key: {flow: dim_c, source: s.b, by: c}}}}}";

fn facts_follow_their_records(site: Site) {
    let mut random = Rng::with_seed(std::env::var("TOWPATH_STAR_SEED").map_or(1, |seed| seed.parse().unwrap()));
    site.flows(STAR).write("create table a (id integer primary key, phone int); create table b (id text primary key, phone int);
        create table fa (id integer primary key, c int); create table fb (id integer primary key, c text); insert into a values (99, 99)");
    let (mut phones, mut earlier) = (BTreeMap::new(), BTreeMap::<BTreeSet<String>, String>::new());
    for round in 0..7 {
        for at in 0..4 {
            let (system, id, phone) = (["a", "b"][random.usize(..2)], random.u8(..8), random.u8(..6));
            site.write(&format!(
                "replace into {system} values ('{id}', {phone}); insert into f{system} values ({round}{at}, '{}')",
                random.u8(..8)
            ));
            phones.insert(format!("{system}{id}"), phone);
        }
        if round > 0 && random.bool() {
            site.dir.killed_at(["before-commit", "after-commit"][random.usize(..2)], "run");
        }
        site.dir.ok(if round % 3 == 2 { "run dim_c" } else { "run" });
        for system in ["a", "b"] {
            let found =
                site.dir.query(&format!("select c, phone, is_current from d.f{system} join d.dim_c using (c_key)"));
            for row in found.lines().map(|row| row.split(',').collect::<Vec<_>>()) {
                assert_eq!(
                    row[1],
                    phones.get(&format!("{system}{}", row[0])).map(u8::to_string).unwrap_or_default(),
                    "round {round}: {system} {row:?}"
                );
            }
        }
        // A member whose records are the same as before has the same id.
        let mut members = BTreeMap::<_, BTreeSet<_>>::new();
        for row in site.dir.query("select member_id, concat(source, natural_key) from d.dim_c_matches").lines() {
            members
                .entry(row.split_once(',').unwrap().0.to_owned())
                .or_default()
                .insert(row.split_once(',').unwrap().1.to_owned());
        }
        assert_eq!(members.len(), 1 + BTreeSet::from_iter(phones.values()).len());
        assert!(members.iter().all(|(id, records)| earlier.get(records).is_none_or(|was| was == id)));
        earlier = members.into_iter().map(|(id, records)| (records, id)).collect();
    }
    site.run();
    site.dir.ok("verify");
}

fn a_record_that_has_gone_follows_its_member(site: Site) {
    site.flows(STAR).write("create table a (id integer primary key, phone int); create table b (id text primary key, phone int);
        create table fa (id integer primary key, c int); create table fb (id integer primary key, c text);
        insert into a values (1, 1), (2, 2); insert into b values ('x', 2); insert into fa values (1, 2); insert into fb values (1, 'x')").run();
    site.write("delete from b").run();
    site.write("update a set phone = 1").run();
    assert_eq!(site.dir.query("select member_id from d.fb join d.dim_c using (c_key)"), "1");
    assert_eq!(site.dir.query("select count(*) from d.dim_c where valid_to is null and c_key > 0"), "1");
    site.write("insert into a values (3, 3)").run();
    site.dir.fails("match dim_c --different x s.a:1", 2, &["has left its source"]);
    site.dir.ok("match dim_c --same x 3");
    site.run();
    assert_eq!(site.dir.query("select phone from d.fb join d.dim_c using (c_key)"), "3");
    site.flows(&STAR.replace("source: s.a, ", "")).dir.fails("check", 2, &["several systems", "source: s.a"]);
    site.flows(&STAR.replace("source: s.a", "source: s.fa")).dir.fails("check", 2, &["does not feed"]);
}

into_each!(facts_follow_their_records, a_record_that_has_gone_follows_its_member);
