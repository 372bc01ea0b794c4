use std::fmt::{self, Display};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use towpath_core::{Error, Result, names};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// A server's URL, taken apart. It is displayed without its password.
#[derive(Clone)]
pub struct Address {
    scheme: String,
    pub user: String,
    pub password: String,
    pub host: String,
    pub port: u16,
    pub database: String,
    pub tls: TlsMode,
    pub root_certificate: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    pub connect_timeout: Duration,
}

const PARAMETERS: [&str; 7] = ["user", "password", "sslmode", "sslrootcert", "sslcert", "sslkey", "connect_timeout"];

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Address {
    /// `password_variable` names the environment variable that stands in for a missing password.
    pub fn parse(url: &str, default_port: u16, default_user: &str, password_variable: &str) -> Result<Self> {
        let (scheme, rest) = url.split_once(':').unwrap_or((url, ""));
        let wrong = |why: &dyn Display| {
            let form = format!("write it as {scheme}://USER@HOST:PORT/DATABASE, with `:PASSWORD` after the user");
            Error::usage(format!("the {scheme} URL is wrong: {why}")).hint(form)
        };
        let rest = rest.strip_prefix("//").ok_or_else(|| wrong(&"`//` must follow its scheme"))?;
        // People paste passwords unescaped, so the login runs to the last `@` that is in no parameter.
        let parameters =
            ["?user=", "&user=", "?password=", "&password="].iter().filter_map(|name| rest.find(name)).min();
        let at = rest[..parameters.unwrap_or(rest.len())].rfind('@');
        let (login, place) = at.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let place = url::Url::parse(&format!("db://{place}")).map_err(|error| wrong(&error))?;
        let mut address = Self {
            scheme: scheme.to_owned(),
            user: if user.is_empty() { default_user.to_owned() } else { decode(user) },
            password: if password.is_empty() {
                std::env::var(password_variable).unwrap_or_default()
            } else {
                decode(password)
            },
            host: decode(place.host_str().unwrap_or("localhost").trim_matches(['[', ']'])),
            port: place.port().unwrap_or(default_port),
            database: decode(place.path().trim_start_matches('/')),
            tls: TlsMode::Prefer,
            root_certificate: None,
            client_certificate: None,
            client_key: None,
            connect_timeout: Duration::from_secs(15),
        };
        for (name, value) in place.query_pairs() {
            address.set(&name, &value)?;
        }
        if address.root_certificate.is_some() && matches!(address.tls, TlsMode::Prefer | TlsMode::Require) {
            address.tls = TlsMode::VerifyCa;
        }
        Ok(address)
    }

    /// Takes both PostgreSQL's and MySQL's names.
    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let wrong = |choices| Error::usage(format!("`{name}` cannot be `{value}`")).hint(choices);
        match name.replace(['-', '_'], "").to_lowercase().as_str() {
            "user" => self.user = value.to_owned(),
            "password" => self.password = value.to_owned(),
            "sslrootcert" | "sslca" => self.root_certificate = Some(value.into()),
            "sslcert" => self.client_certificate = Some(value.into()),
            "sslkey" => self.client_key = Some(value.into()),
            "connecttimeout" => {
                let seconds = value.parse().ok().filter(|&seconds| seconds > 0);
                self.connect_timeout = Duration::from_secs(seconds.ok_or_else(|| wrong("give a number of seconds"))?);
            }
            "sslmode" => {
                self.tls = match value.to_lowercase().replace('_', "-").as_str() {
                    "disable" | "disabled" => TlsMode::Disable,
                    "allow" | "prefer" | "preferred" => TlsMode::Prefer,
                    "require" | "required" => TlsMode::Require,
                    "verify-ca" => TlsMode::VerifyCa,
                    "verify-full" | "verify-identity" => TlsMode::VerifyFull,
                    _ => return Err(wrong("the choices are disable, prefer, require, verify-ca and verify-full")),
                }
            }
            _ => {
                let error = Error::usage(format!("the {} URL has an unknown parameter `{name}`", self.scheme));
                return Err(error.hint(names::suggest(name, PARAMETERS.into_iter())));
            }
        }
        Ok(())
    }

    /// Connects with `attempt`, which is told whether to ask for TLS. Within one machine TLS protects
    /// nothing and costs time, so there it is preferred only if the server turns down a plain login.
    pub fn connect<S>(&self, attempt: impl Fn(bool) -> Result<S>) -> Result<S> {
        let is_local = self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let session = match self.tls {
            TlsMode::Prefer if is_local => attempt(false).or_else(|_| attempt(true)),
            mode => attempt(mode != TlsMode::Disable),
        };
        session.map_err(|error| error.about(format_args!("cannot connect to {self}")))
    }

    /// The answer to a server that offers no TLS.
    pub fn allow_plain(&self) -> Result<()> {
        match self.tls {
            TlsMode::Disable | TlsMode::Prefer => Ok(()),
            _ => Err(Error::failed("the server does not offer TLS, which `sslmode` requires")),
        }
    }
}

impl Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}@{}:{}/{}", self.scheme, self.user, self.host, self.port, self.database)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pasted_password_is_taken_whole_and_never_shown() {
        let address =
            Address::parse("mysql://etl:p@s/s#w?d%21@[::1]/店?ssl-mode=REQUIRED", 3306, "root", "NONE").unwrap();
        assert_eq!((address.password.as_str(), address.tls), ("p@s/s#w?d!", TlsMode::Require));
        assert_eq!(address.to_string(), "mysql://etl@::1:3306/店");
    }
}
