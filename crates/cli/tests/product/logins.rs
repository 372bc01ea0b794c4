//! Passwords and TLS.

use crate::support::{Database, Dir, Output, provided};

const PASSWORD: &str = "s3c/r@t#%41";

/// Whether a login over `url` is encrypted, as the server sees it.
fn is_encrypted(database: &Database, url: &str) -> bool {
    let dir = Dir::new();
    dir.write("towpath.yaml", format!("connections: {{db: '{url}'}}"));
    let output =
        Output::from(dir.command("sql 'select * from db.tls' --format csv").env("SECRET", PASSWORD).output().unwrap());
    assert_eq!(output.code, Some(0), "{url} in {}: {}", database.name, output.err);
    output.out.contains("TLS")
}

fn with_user(server: &str, method: &str) -> Option<(Database, String)> {
    let database = Database::on(server)?;
    let name = &database.name;
    database.sql(&match server {
        "POSTGRES" => format!(
            "set password_encryption = '{method}'; create user {name} password '{PASSWORD}';
             create view tls as select version from pg_stat_ssl where pid = pg_backend_pid(); grant select on tls to public"
        ),
        _ => format!(
            "create user {name} identified by '{PASSWORD}'; grant select on * to {name};
             create view tls as select variable_value from {}.session_status where variable_name = 'Ssl_version'",
            if server == "MARIADB" { "information_schema" } else { "performance_schema" }
        ),
    });
    let url = database.url_for(&format!("{name}:${{SECRET}}"));
    Some((database, url))
}

const SERVERS: [(&str, &str); 4] = [("POSTGRES", "scram-sha-256"), ("POSTGRES", "md5"), ("MYSQL", ""), ("MARIADB", "")];

#[test]
fn default_password_methods_work_with_and_without_tls() {
    for (server, method) in SERVERS {
        // MySQL asks for the whole password only at a user's first login, so each way comes first once.
        for modes in [["disable", "require"], ["require", "disable"]] {
            let Some((database, url)) = with_user(server, method) else { continue };
            modes.iter().for_each(|mode| {
                assert_eq!(is_encrypted(&database, &format!("{url}?sslmode={mode}")), *mode == "require")
            });
        }
    }
}

#[test]
fn certificates_are_checked_as_far_as_asked() {
    let folder = need!(provided("CERTIFICATES"));
    for (database, url) in SERVERS.iter().filter_map(|(server, method)| with_user(server, method)) {
        assert!(is_encrypted(&database, &format!("{url}?sslmode=verify-ca&sslrootcert={folder}/ca.pem")));
        assert!(is_encrypted(
            &database,
            &format!("{}?ssl-mode=VERIFY_IDENTITY&ssl-ca={folder}/ca.pem", url.replace("127.0.0.1", "localhost"))
        ));
        for wrong in
            [format!("sslmode=verify-full&sslrootcert={folder}/ca.pem"), format!("sslrootcert={folder}/stranger.pem")]
        {
            Dir::new().fails(&format!("copy {}?{wrong} -", database.url()), 1, &["certificate"]);
        }
    }
}

#[test]
fn a_server_that_insists_on_tls_gets_it_by_default() {
    let (database, url) = need!(with_user("MYSQL", ""));
    database.sql(&format!("alter user {} require ssl", database.name));
    assert!(is_encrypted(&database, &url));
    let (database, _) = need!(with_user("POSTGRES", "md5"));
    database.sql(&format!("drop user if exists tls_only; create user tls_only password '{PASSWORD}'"));
    assert!(is_encrypted(&database, &database.url_for("tls_only:${SECRET}")));
}

#[test]
fn a_password_appears_in_no_output() {
    for (database, _) in SERVERS.iter().filter_map(|(server, method)| with_user(server, method)) {
        let (dir, url) = (Dir::new(), database.url_for(&format!("{}:hunter2/@x", database.name)));
        dir.write("towpath.yaml", format!("connections: {{db: '{url}'}}\nflows: {{f: {{from: db.t, to: t.csv}}}}"));
        let failures = [
            dir.fails("run --json", 1, &["cannot connect", &database.port, "check the user and the password"]),
            dir.fails("check", 1, &["cannot connect"]),
            dir.fails(&format!("copy {url} t.csv"), 1, &["cannot connect"]),
            dir.fails(&format!("copy a.csv b.csv {url}"), 2, &["unexpected"]),
            dir.fails(&format!("copy {url}?colour=red t.csv"), 2, &["colour"]),
            dir.fails(&format!("copy x{url} t.csv"), 2, &["no connector"]),
            dir.write("towpath.yaml", format!("connections: {{db: '{url}', [}}")).fails(
                "check",
                2,
                &["towpath.yaml:1"],
            ),
            dir.fails("copy a.csv 'host=db password=hunter2'", 2, &["a URL starts with"]),
            dir.fails(&format!("copy {} t.csv", url.replacen("//", "/", 1)), 2, &["`//`"]),
            dir.ok("runs --json"),
        ];
        failures.iter().for_each(|output| {
            assert!(!format!("{}{}", output.out, output.err).contains("hunter2"), "{}{}", output.out, output.err)
        });
    }
}
