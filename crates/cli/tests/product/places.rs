//! What is particular to files on servers. The conformance suite has the rest.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::support::{Dir, Remote, people, provided};

#[test]
fn patterns_formats_and_archives_work_on_every_server() {
    for scheme in ["ftp", "ftps", "sftp", "s3", "hdfs"] {
        let (dir, remote) = (Dir::new(), need!(Remote::on(scheme)));
        dir.write("a.csv", people(0..2, "名")).write("b.csv", people(2..3, "名"));
        dir.ok(&format!("copy a.csv '{}'", remote.url("in/1/订单 a.xlsx")));
        dir.ok(&format!("copy b.csv '{}'", remote.url("in/2/订单 b.xlsx")));
        assert_eq!(dir.csv(&remote.url("in/?/*.xlsx")), people(0..3, "名"), "{scheme}");
        dir.write(
            "towpath.yaml",
            format!(
                "flows:\n  f: {{from: '{}', to: t.parquet, archive: ../done, settle: 0s}}",
                remote.url("in/*/*.xlsx")
            ),
        );
        (0..2).for_each(|_| _ = dir.ok("run"));
        assert_eq!(dir.query("select count(*), max(_file) from 't.parquet'"), "3,2/订单 b.xlsx", "{scheme}");
        assert_eq!(dir.csv(&remote.url("done/**/*.xlsx")), people(0..3, "名"), "{scheme}");
        let said =
            dir.fails(&format!("copy {} -", remote.url("in/*/*.xlsx")), 1, &[&format!("no file {scheme}://")]).err;
        assert!(!said.contains("secret") && !said.contains("p%40ss") && !said.contains("scratch"), "{said}");
    }
}

#[test]
fn an_unknown_or_changed_host_key_is_refused() {
    let (dir, remote) = (Dir::new(), need!(Remote::on("sftp")));
    let home = provided("SFTP").unwrap().split(' ').nth(1).unwrap().to_owned();
    let url = remote.url("t.csv").replace(&format!("{home}/known_hosts"), "hosts");
    let said = dir.write("t.csv", "a\n1\n").fails(&format!("copy t.csv {url}"), 1, &["is not known"]).err;
    dir.write(
        "hosts",
        format!("[127.0.0.1]:{} {}", remote.port, std::fs::read_to_string(format!("{home}/user.pub")).unwrap()),
    );
    dir.fails(&format!("copy t.csv {url}"), 1, &["is not the one that it had"]);
    assert!(!remote.disk.as_ref().unwrap().exists());
    let fingerprint = said.split([' ', ',']).find(|word| word.starts_with("SHA256:")).unwrap();
    dir.ok(&format!("copy t.csv {url}&host_key={fingerprint}"));
    let with_password = |password| {
        format!(
            "{}?host_key={fingerprint}",
            url.split('?').next().unwrap().replace("etl@", &format!("etl:{password}@"))
        )
    };
    assert_eq!(dir.csv(&with_password("p@ss")), "a\n1\n");
    dir.fails(&format!("copy {} -", with_password("wrong")), 1, &["refuses the login of `etl`"]);
}

#[test]
fn a_wrong_login_or_certificate_says_so() {
    let (dir, ftps, s3) = (Dir::new(), need!(Remote::on("ftps")), need!(Remote::on("s3")));
    dir.write("t.csv", "a\n1\n");
    dir.fails(&format!("copy t.csv {}", ftps.url("t.csv").replace("ca.pem", "stranger.pem")), 1, &["certificate"]);
    dir.fails(&format!("copy t.csv {}", ftps.url("t.csv").replace("p%40ss", "wrong")), 1, &["530"]);
    dir.fails(&format!("copy t.csv {}", ftps.url("lake")), 2, &["no atomic commit"]);
    dir.fails(&format!("copy t.csv {}", s3.url("t.csv").replace("secret-key", "wrong")), 1, &["403"]);
    let mut keyless = dir.command(&format!("copy t.csv {}", s3.url("t.csv").replace("towpath:secret-key@", "")));
    assert!(
        String::from_utf8_lossy(&keyless.env_remove("AWS_ACCESS_KEY_ID").output().unwrap().stderr)
            .contains("S3 needs keys")
    );
}

#[test]
fn a_file_that_another_machine_changes_meanwhile_is_not_overwritten() {
    let (dir, remote) = (Dir::new(), need!(Remote::on("ftp")));
    dir.write("t.csv", "a\n1\n").ok(&format!("copy t.csv {}", remote.url("t.csv")));
    let stored = remote.disk.as_ref().unwrap().join("t.csv");
    let held = dir.held_at("before-commit", &format!("copy t.csv {} --load append", remote.url("t.csv")), || {
        std::fs::write(&stored, "a\n1\n22\n").unwrap()
    });
    assert!(held.code == Some(1) && held.err.contains("another program changed"), "{}", held.err);
    assert_eq!(std::fs::read_to_string(stored).unwrap(), "a\n1\n22\n");
}

/// Passes connections on to one of our servers, and cuts each once it has carried `most` bytes. Counts the cuts.
fn flaky(port: &str, most: usize) -> (u16, Arc<AtomicUsize>) {
    let (listener, server, cuts) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), format!("127.0.0.1:{port}"), Arc::new(AtomicUsize::new(0)));
    let (own, counter) = (listener.local_addr().unwrap().port(), cuts.clone());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server).unwrap();
            for (mut from, mut to) in [(&client, &server), (&server, &client)]
                .map(|(from, to)| (from.try_clone().unwrap(), to.try_clone().unwrap()))
            {
                let cuts = counter.clone();
                std::thread::spawn(move || {
                    let (mut bytes, mut carried) = ([0; 16 << 10], 0);
                    while let Ok(read @ 1..) = from.read(&mut bytes)
                        && carried < most
                        && to.write_all(&bytes[..read]).is_ok()
                    {
                        carried += read;
                    }
                    cuts.fetch_add(usize::from(carried >= most), Relaxed);
                    [from, to].iter().for_each(|side| _ = side.shutdown(Shutdown::Both));
                });
            }
        }
    });
    (own, cuts)
}

/// No connection lasts for a whole file, so only resuming can bring one across.
#[test]
fn a_broken_transfer_goes_on_from_where_it_stopped() {
    let (dir, sftp, s3, rows) =
        (Dir::new(), need!(Remote::on("sftp")), need!(Remote::on("s3")), people(0..400_000, "name"));
    dir.write("t.csv", &rows).ok(&format!("copy t.csv {}", s3.url("t.csv")));
    let (port, cuts) = flaky(&s3.port, 1 << 20);
    assert!(dir.csv(&s3.url("t.csv").replace(&s3.port, &port.to_string())) == rows && cuts.load(Relaxed) >= 5);

    let (port, cuts) = flaky(&sftp.port, 2 << 20);
    let home = provided("SFTP").unwrap().split(' ').nth(1).unwrap().to_owned();
    dir.write("hosts", format!("[127.0.0.1]:{port} {}", std::fs::read_to_string(format!("{home}/host.pub")).unwrap()));
    let url = sftp
        .url("t.csv")
        .replace(&format!(":{}", sftp.port), &format!(":{port}"))
        .replace(&format!("{home}/known_hosts"), "hosts");
    dir.ok(&format!("copy t.csv {url}"));
    assert!(std::fs::read_to_string(sftp.disk.unwrap().join("t.csv")).unwrap() == rows && cuts.load(Relaxed) >= 3);
    assert!(dir.csv(&url) == rows);
}

#[test]
fn a_lake_on_a_server_is_plain_delta_and_a_log() {
    let (dir, remote) = (Dir::new(), need!(Remote::on("sftp")));
    let flows = "  a: {from: t.csv, to: dw.t, load: upsert, key: id}\n  b: {from: dw.t, to: db.t, capture: log}";
    dir.write(
        "towpath.yaml",
        format!("connections: {{dw: '{}', db: 'sqlite:t.db'}}\nflows:\n{flows}", remote.url("lake")),
    );
    dir.write("t.csv", people(0..100, "a")).ok("run");
    (0..21).for_each(|id| _ = dir.write("t.csv", people(id..id + 1, "b")).ok("run a"));
    dir.ok("run b");
    assert_eq!(dir.sqlite("t.db", "select count(*), sum(name like 'b%') from t"), "100|21");
    let table = remote.disk.unwrap().join("lake/t");
    assert!(table.join("_delta_log/_last_checkpoint").exists());
    let sql = "select count(*) as n from t where name like ''b%''".replace("''", "\\'");
    assert_eq!(need!(dir.python(&format!("print(query('{}', '{sql}'))", table.display()))), "[{'n': 21}]");
}
