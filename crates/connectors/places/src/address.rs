use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use towpath_core::{Error, Result, names};

/// Each scheme, its usual port, and its parameters.
const SCHEMES: [(&str, u16, &[&str]); 5] = [
    ("ftp", 21, &[]),
    ("ftps", 21, &["sslrootcert"]),
    ("sftp", 22, &["key", "known_hosts", "host_key"]),
    ("s3", 0, &["endpoint", "region", "credentials", "style"]),
    ("hdfs", 0, &["namenodes"]),
];

/// A server, and how to log in to it. It is displayed without its password.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    pub(crate) scheme: &'static str,
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) host: String,
    /// 0 where the client chooses.
    pub(crate) port: u16,
    pub(crate) parameters: BTreeMap<String, String>,
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Address {
    pub fn schemes() -> impl Iterator<Item = &'static str> {
        SCHEMES.iter().map(|(scheme, ..)| *scheme)
    }
    /// A server, and the URL without its login and parameters, which serves as a path. `None` for another scheme.
    pub fn parse(url: &str) -> Option<Result<(Self, PathBuf)>> {
        let (given, rest) = url.split_once("://")?;
        let &(scheme, port, known) = SCHEMES.iter().find(|(scheme, ..)| given.eq_ignore_ascii_case(scheme))?;
        Some(Self::parse_rest(scheme, port, known, rest))
    }

    fn parse_rest(scheme: &'static str, port: u16, known: &[&str], rest: &str) -> Result<(Self, PathBuf)> {
        // People paste passwords unescaped, so a login runs to the last `@`. A path may have one too, but no login has a slash before its colon.
        let at = rest.rfind('@').filter(|&at| {
            let first = rest.split('/').next().unwrap_or_default();
            at < first.len()
                || (!first.contains('@') && first.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err()))
        });
        let at = at.or_else(|| rest.split('/').next()?.rfind('@'));
        let (login, place) = at.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        // A pattern's `?` starts no parameters.
        let is_query = |query: &str| {
            query
                .split_once('=')
                .is_some_and(|(name, _)| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'))
        };
        let (place, query) = place.rsplit_once('?').filter(|(_, query)| is_query(query)).unwrap_or((place, ""));
        let (host, path) = place.split_once('/').unwrap_or((place, ""));
        let wrong = || {
            Error::usage(format!("the {scheme} URL is wrong"))
                .hint(format!("write it as {scheme}://USER@HOST:PORT/FOLDER, with `:PASSWORD` after the user"))
        };
        let host = url::Url::parse(&format!("place://{host}")).map_err(|_| wrong())?;
        if path.split('/').any(|part| part == "..") {
            return Err(Error::usage(format!("the path of a {scheme} URL cannot hold `..`")));
        }
        let parameters =
            query.split('&').filter_map(|pair| pair.split_once('=')).map(|(name, value)| match known.contains(&name) {
                true => Ok((name.to_owned(), decode(value))),
                false => Err(Error::usage(format!("the {scheme} URL has an unknown parameter `{name}`"))
                    .hint(names::suggest(name, known.iter().copied()))),
            });
        let address = Self {
            scheme,
            user: decode(user),
            password: decode(password),
            host: host.host_str().ok_or_else(wrong)?.to_owned(),
            port: host.port().unwrap_or(port),
            parameters: parameters.collect::<Result<_>>()?,
        };
        let path = format!("{address}/{path}").into();
        Ok((address, path))
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    /// The host without the brackets of an IPv6 address, and the port.
    pub(crate) fn socket(&self) -> (&str, u16) {
        (self.host.trim_matches(['[', ']']), self.port)
    }

    /// Tells it from another server. The same user may have the same folders on two.
    pub(crate) fn identity(&self) -> String {
        let user = if matches!(self.scheme, "s3" | "hdfs") { "" } else { &self.user };
        format!("{user} {} {self}", self.parameter("endpoint").unwrap_or_default())
            .trim_start()
            .replacen("ftps:", "ftp:", 1)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_usual = SCHEMES.iter().any(|&(scheme, port, _)| (scheme, port) == (self.scheme, self.port));
        write!(out, "{}://{}", self.scheme, self.host)?;
        if is_usual { Ok(()) } else { write!(out, ":{}", self.port) }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_a_pattern_and_parameters_are_told_apart() {
        for (url, password, path) in [
            ("sftp://etl:p@s#w@h:2222/in/a?.csv?key=id", "p@s#w", "sftp://h:2222/in/a?.csv"),
            ("s3://AK:a/b+c@bucket/x.csv?region=r", "a/b+c", "s3://bucket/x.csv"),
            ("ftp://etl:p@h/x@y.csv", "p", "ftp://h/x@y.csv"),
            ("hdfs://h:8020/x@y/a?.csv", "", "hdfs://h:8020/x@y/a?.csv"),
        ] {
            let (address, own) = Address::parse(url).unwrap().unwrap();
            assert_eq!((address.password.as_str(), own.to_str().unwrap()), (password, path));
        }
    }
}
