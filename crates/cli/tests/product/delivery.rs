//! Files delivered between nodes.

use crate::support::{Dir, Remote};

/// Nodes in folders of their names, each with all the others for its peers.
struct Net {
    dir: Dir,
    keys: Vec<(&'static str, String)>,
}

impl Net {
    fn of(names: &[&'static str]) -> Self {
        let dir = Dir::new();
        let keys = names
            .iter()
            .map(|&name| {
                (name, dir.write(&format!("{name}/out/.keep"), "").ok(&format!("key {name}/key")).out.trim().to_owned())
            })
            .collect();
        let net = Self { dir, keys };
        names.iter().for_each(|name| net.set(name, "", ""));
        net
    }

    /// `own` goes into the node, and `to` makes a delivery of its folder `out`.
    fn set(&self, name: &str, own: &str, to: &str) {
        let peer =
            |(peer, key): &(&str, String)| format!("    {peer}: {{key: {key}, inbox: ../{peer}/inbox, every: 1h}}\n");
        let peers: String = self.keys.iter().filter(|(peer, _)| *peer != name).map(peer).collect();
        let delivery = if to.is_empty() {
            String::new()
        } else {
            format!("deliveries:\n  d: {{from: 'out/**/*', to: {to}, part_size: 64KiB, settle: 0s}}\n")
        };
        let node = format!(
            "node:\n  name: {name}\n  key: key\n  inbox: ../{name}/inbox\n  receive: got\n  {own}\n  peers:\n{peers}"
        );
        self.dir.write(&format!("{name}/towpath.yaml"), node + &delivery);
    }

    fn edit(&self, name: &str, edit: impl FnOnce(String) -> String) {
        let path = format!("{name}/towpath.yaml");
        self.dir.write(&path, edit(self.dir.read(&path)));
    }

    #[track_caller]
    fn run(&self, name: &str) -> String {
        self.dir.ok(&format!("-C {name} exchange")).err
    }

    fn parcel(&self, at: &str, from: &str) -> String {
        format!("{at}/inbox/{from}/parcels/{}", self.dir.list(&format!("{at}/inbox/{from}/parcels"))[0])
    }
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(8);
    (0..bytes).map(|_| random.u8(..)).collect()
}

#[test]
fn a_file_crosses_a_ring_once_with_a_kill_at_each_stage() {
    let (net, bytes) = (Net::of(&["a", "b", "c"]), noise(300_000));
    net.set("a", "forward: b", "b");
    net.set("b", "forward: c", "");
    net.set("c", "forward: a", "");
    net.dir.write("a/out/2026/报表.bin", &bytes);
    ["part-sent:2", "part-sent", "manifest-sent"]
        .iter()
        .for_each(|failpoint| net.dir.killed_at(failpoint, "-C a exchange"));
    for node in ["b", "c"] {
        let (line, published) = (format!("-C {node} exchange"), net.dir.path(&format!("{node}/got/a/2026/报表.bin")));
        ["part-joined:2", "verified"].iter().for_each(|failpoint| net.dir.killed_at(failpoint, &line));
        assert!(!published.exists());
        net.dir.killed_at("published", &line);
        assert!(std::fs::read(&published).unwrap() == bytes);
        // Whoever waits for the file takes it away, and must not get it again.
        std::fs::remove_file(&published).unwrap();
        net.dir.killed_at("receipted", &line);
        if node == "b" {
            net.dir.killed_at("part-sent:3", &line);
            assert!(net.run(node).contains("to c: 2 of 5 parts"));
        }
        ["a", "b", "c"].iter().filter(|other| **other <= node).for_each(|other| _ = net.run(other));
        assert!(!published.exists());
    }
    std::fs::remove_dir_all(net.dir.path("a/.towpath")).unwrap();
    assert!(net.run("a").starts_with("delivered 2026/报表.bin to b"));
    assert!(
        ["a", "b", "c"].iter().all(|node| net.run(node).contains("nothing new")
            && net.dir.list(&format!("{node}/got/.towpath-onward")).is_empty())
    );
    assert!(!net.dir.path("a/got/a").exists());
    let routes = net.dir.ok("-C c routes *.bin --json").out;
    assert!(routes.matches("\"received\"").count() == 1 && routes.contains("by a, b"), "{routes}");
}

#[test]
fn a_damaged_or_missing_part_is_named_and_sent_again() {
    let (net, bytes) = (Net::of(&["a", "b"]), noise(300_000));
    net.set("a", "", "b");
    net.dir.write("a/out/2.bin", "").write("a/out/1.bin", &bytes);
    std::fs::File::open(net.dir.path("a/out/1.bin")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    net.run("a");
    let parcel = net.parcel("b", "a");
    let open = format!(
        "import pyrage, zstandard
key = pyrage.x25519.Identity.from_str(open('b/key').read().strip())
print(zstandard.decompress(pyrage.decrypt(open('{parcel}/part-00001.age', 'rb').read(), [key])) == open('a/out/1.bin', 'rb').read(65536))"
    );
    assert_eq!(need!(net.dir.python_for_files(&open)), "True");
    std::fs::rename(
        net.dir.path(&format!("{parcel}/part-00004.age")),
        net.dir.path(&format!("{parcel}/part-00002.age")),
    )
    .unwrap();
    net.dir.fails("-C b exchange", 1, &["1.bin", "part-00002.age, part-00004.age"]);
    assert!(net.dir.ok("-C b peers").out.contains("1.bin, 2.bin") && !net.dir.path("b/got/a").exists());
    assert!(net.run("a").contains("again: part-00002.age, part-00004.age"));
    net.run("b");
    assert!(std::fs::read(net.dir.path("b/got/a/1.bin")).unwrap() == bytes && net.dir.read("b/got/a/2.bin").is_empty());
}

#[test]
fn a_sender_with_another_key_is_not_believed() {
    let net = Net::of(&["a", "b"]);
    net.set("a", "", "b");
    std::fs::remove_file(net.dir.path("a/key")).unwrap();
    net.dir.write("a/out/x", "forged").ok("key a/key");
    net.run("a");
    net.dir.fails("-C b exchange", 1, &["is not signed with the key of `a`"]);
    assert!(!net.dir.path("b/got/a").exists());
}

#[test]
fn rules_route_files_and_a_dead_peer_catches_up() {
    let net = Net::of(&["a", "b", "c", "d"]);
    net.set(
        "a",
        "",
        "[{name: 'A_*', to: [b, c]}, {contains: URGENT, to: d}, {query: \"select * from 'rules.csv'\"}, subscribers]",
    );
    net.set("d", "subscribe: '*.pdf'", "");
    net.run("d");
    std::fs::remove_dir_all(net.dir.path("c/inbox")).unwrap();
    net.dir.write("a/rules.csv", "pattern,peer\nT_*,b\n").write("c/inbox", "");
    for (name, text) in [("A_1", "a"), ("T_1", "t"), ("note", "is URGENT"), ("r.pdf", "p"), ("stray", "s")] {
        net.dir.write(&format!("a/out/{name}"), text);
    }
    net.dir.fails("-C a exchange", 1, &["with c", "sent A_1 to b"]);
    std::fs::remove_file(net.dir.path("c/inbox")).unwrap();
    assert!(net.run("a").contains("unrouted stray"));
    let got = ["b", "c", "d"].map(|node| (net.run(node), net.dir.list(&format!("{node}/got/a")).join(" ")).1);
    assert_eq!(got, ["A_1 T_1", "A_1", "note r.pdf"]);
    net.edit("a", |text| text.replace("to: d}", "to: e}"));
    net.dir.fails("-C a exchange", 2, &["no peer `e`"]);
}

#[test]
fn an_inbox_may_be_in_any_place() {
    for scheme in ["ftp", "sftp", "s3", "hdfs"] {
        let (net, remote, bytes) = (Net::of(&["a", "b"]), need!(Remote::on(scheme)), noise(100_000));
        net.set("a", "", "b");
        ["a", "b"]
            .iter()
            .for_each(|node| net.edit(node, |text| text.replace("../b/inbox", &format!("'{}'", remote.url("inbox")))));
        net.dir.write("a/out/x", &bytes);
        let said = ["a", "b", "a", "b"].map(|node| net.run(node));
        assert!(said[2].contains("delivered x to b") && said[3].contains("nothing new"), "{scheme}: {said:?}");
        assert!(std::fs::read(net.dir.path("b/got/a/x")).unwrap() == bytes);
    }
}

#[test]
fn branches_feed_one_central_table() {
    let net = Net::of(&["east", "west", "hq", "north"]);
    for site in ["east", "west"] {
        net.set(site, "", "hq");
        let flow = "connections:\n  shop: sqlite:shop.db\n  out: {url: out, layout: hive, format: parquet}\nflows:\n  f: {from: shop.t, to: out, capture: trigger, load: changelog}";
        net.edit(site, |text| text + flow);
        net.dir.sqlite(
            &format!("{site}/shop.db"),
            &format!(
                "create table t (id integer primary key, v text); insert into t values (1, '{site}'), (2, '{site}')"
            ),
        );
    }
    let sites =
        ["east", "west"].map(|site| format!("  {site}: {{url: got/{site}, layout: hive, format: parquet}}\n")).concat();
    net.edit("hq", |text| {
        text + &format!(
            "connections:\n{sites}  dw: lake\nflows:\n  f: {{from: [east.t, west.t], to: dw.t, key: id, capture: log}}"
        )
    });
    let round = || {
        ["east", "west"].iter().for_each(|site| _ = (net.dir.ok(&format!("-C {site} run")), net.run(site)));
        net.run("hq");
        net.dir.ok("-C hq run");
    };
    round();
    net.dir.sqlite("east/shop.db", "delete from t where id = 1; update t set v = 'new'");
    round();
    let rows = net.dir.ok("-C hq sql --format csv 'select * from dw.t order by 3, 1'").out;
    assert_eq!(rows, "id,v,_source\n2,new,east.t\n1,west,west.t\n2,west,west.t\n");
    let peers: serde_json::Value = serde_json::from_str(&net.dir.fails("-C hq peers --json", 1, &[]).out).unwrap();
    assert_eq!([0, 1, 2].map(|at| peers[at]["is_late"] == true), [false, false, true]);
}

#[test]
fn a_file_that_cannot_be_sent_is_named_and_holds_up_no_other() {
    let net = Net::of(&["a", "b"]);
    net.set("a", "", "b");
    net.edit("a", |text| text + "  e: {from: 'more/*', to: b, settle: 0s}\n");
    for name in ["out/day.csv", "more/day.csv", "out/x\\y", "out/good"] {
        net.dir.write(&format!("a/{name}"), name);
    }
    net.dir.fails("-C a exchange", 1, &["under one name", "cannot be the name"]);
    net.run("b");
    assert_eq!(net.dir.list("b/got/a"), ["good"]);

    ["a/more/day.csv", "a/out/x\\y"].iter().for_each(|name| std::fs::remove_file(net.dir.path(name)).unwrap());
    std::fs::rename(net.dir.path("a/out/good"), net.dir.path("a/kept")).unwrap();
    net.dir.write("a/out/good", "newer");
    ["a", "b"].iter().for_each(|name| _ = net.run(name));
    std::fs::rename(net.dir.path("a/kept"), net.dir.path("a/out/good")).unwrap();
    net.dir.fails("-C a exchange", 1, &["`touch` it"]);
}
