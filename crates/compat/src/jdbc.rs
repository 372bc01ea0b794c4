//! A JDBC URL as one of ours.

use percent_encoding::percent_decode_str;
use towpath_core::{Error, Result, hide_passwords, names};

use crate::plan::{Plan, encoded};
use crate::settings::Settings;

/// They steer the Java driver, and change nothing in the rows that Towpath moves. Times are on the server's own clock.
const OF_THE_DRIVER: [&str; 34] = [
    "allowLoadLocalInfile",
    "allowMultiQueries",
    "allowPublicKeyRetrieval",
    "ApplicationName",
    "autoReconnect",
    "binaryTransfer",
    "cachePrepStmts",
    "characterEncoding",
    "characterSetResults",
    "charSet",
    "connectionTimeZone",
    "defaultFetchSize",
    "defaultRowFetchSize",
    "failOverReadOnly",
    "maxReconnects",
    "netTimeoutForStreamingResults",
    "nullCatalogMeansCurrent",
    "prepareThreshold",
    "prepStmtCacheSize",
    "prepStmtCacheSqlLimit",
    "reWriteBatchedInserts",
    "rewriteBatchedStatements",
    "serverTimezone",
    "socketTimeout",
    "stringtype",
    "tcpKeepAlive",
    "useCompression",
    "useCursorFetch",
    "useJDBCCompliantTimezoneShift",
    "useLegacyDatetimeCode",
    "useServerPrepStmts",
    "useUnicode",
    "yearIsDateType",
    "dontTrackOpenResources",
];

#[derive(Clone)]
pub struct Jdbc {
    pub url: String,
    /// What each session starts with.
    pub session: Vec<String>,
    /// Unless told otherwise, MySQL's driver takes a TINYINT(1) for a boolean.
    pub has_tiny_booleans: bool,
}

impl Jdbc {
    /// `owner` names the variable for the password in an import.
    pub fn parse(
        url: &str,
        owner: &str,
        user: Option<String>,
        password: Option<String>,
        plan: &mut Plan,
    ) -> Result<Self> {
        let unknown = || {
            Error::usage(format!("{} is not supported", hide_passwords(url)))
                .hint("Towpath knows jdbc:mysql, jdbc:mariadb, jdbc:postgresql and jdbc:sqlite")
        };
        let (scheme, rest) =
            url.trim().strip_prefix("jdbc:").and_then(|rest| rest.split_once(':')).ok_or_else(unknown)?;
        if scheme == "sqlite" {
            return Ok(Self { url: format!("sqlite:{rest}"), session: Vec::new(), has_tiny_booleans: false });
        }
        let rest = rest
            .strip_prefix("//")
            .filter(|_| ["mysql", "mariadb", "postgresql"].contains(&scheme))
            .ok_or_else(unknown)?;
        let (place, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        if place.contains(',') {
            return Err(Error::usage("a JDBC URL with several hosts is not supported"));
        }
        let mut settings = Settings::default();
        for (name, value) in parameters.replace("&amp;", "&").split('&').filter_map(|pair| pair.split_once('=')) {
            settings.set(name.trim(), &percent_decode_str(value).decode_utf8_lossy());
        }
        let (user, password) = (settings.text("user").or(user), settings.text("password").or(password));
        let (mut own, mut session) = (Vec::new(), Vec::new());
        let [uses, requires, verifies] =
            ["useSSL", "requireSSL", "verifyServerCertificate"].map(|name| settings.parsed::<bool>(name));
        let implied = match (uses?, requires?, verifies?, settings.flag("ssl", false)?) {
            (Some(false), ..) => Some("disable"),
            (.., true) => Some("verify-full"),
            (_, _, Some(true), _) => Some("verify-ca"),
            (Some(true), ..) | (_, Some(true), ..) => Some("require"),
            _ => None,
        };
        let mode = settings.text("sslMode").or(settings.text("sslmode")).or(implied.map(str::to_owned));
        own.extend(mode.map(|mode| format!("sslmode={}", encoded(&mode))));
        own.extend(
            ["sslrootcert", "sslcert", "sslkey"]
                .into_iter()
                .filter_map(|name| Some(format!("{name}={}", encoded(&settings.text(name)?)))),
        );
        let unit = if scheme == "postgresql" { 1 } else { 1000 };
        own.extend(
            settings
                .parsed::<u64>("connectTimeout")?
                .filter(|&time| time > 0)
                .map(|time| format!("connect_timeout={}", time.div_ceil(unit))),
        );
        let path = settings
            .text("currentSchema")
            .map(|own| own.split(',').map(|name| names::quoted(name.trim())).collect::<Vec<_>>().join(", "));
        session.extend(path.map(|path| format!("SET search_path = {path}")));
        session.extend(settings.text("sessionVariables").map(|variables| format!("SET {variables}")));
        settings.choice("zeroDateTimeBehavior", &["convertToNull", "CONVERT_TO_NULL"])?;
        let has_tiny_booleans = settings.flag("tinyInt1isBit", true)?;
        settings.pass_over(&OF_THE_DRIVER);
        settings.finish("").map_err(|error| error.about("the JDBC URL"))?;
        let (login, mark) =
            (plan.login(owner, user.as_deref(), password.as_deref()), if own.is_empty() { "" } else { "?" });
        Ok(Self { url: format!("{scheme}://{login}{place}{mark}{}", own.join("&")), session, has_tiny_booleans })
    }

    /// A table as SQL names it, as a flow does. PostgreSQL makes lower case of what is not in quotes.
    pub fn table(&self, name: &str) -> String {
        let part = |part: &str| match part.trim() {
            part if part.starts_with('"') => part.to_owned(),
            part if self.url.starts_with("postgres") => part.to_lowercase(),
            part => part.trim_matches('`').to_owned(),
        };
        name.split('.').map(part).collect::<Vec<_>>().join(".")
    }

    pub fn is_mysql(&self) -> bool {
        self.url.starts_with('m')
    }

    /// A name in the server's own SQL.
    pub fn quoted(&self, name: &str) -> String {
        if self.is_mysql() { backquoted(name) } else { names::quoted(name) }
    }

    /// A text there.
    pub fn literal(&self, text: &str) -> String {
        crate::plan::literal(&if self.is_mysql() { text.replace('\\', r"\\") } else { text.to_owned() })
    }
}

/// A name in MySQL's SQL.
pub fn backquoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
