//! A cluster's URL, as librdkafka's settings.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use percent_encoding::percent_decode_str;
use rdkafka::ClientConfig;
use towpath_core::{Error, Result, names};

const PARAMETERS: [&str; 6] = ["sasl", "tls", "sslrootcert", "sslcert", "sslkey", "messages"];
const MECHANISMS: [&str; 3] = ["plain", "scram-sha-256", "scram-sha-512"];

/// Order and completeness rest on these.
const OURS: [&str; 12] = [
    "enable.idempotence",
    "enable.gapless.guarantee",
    "acks",
    "request.required.acks",
    "message.timeout.ms",
    "delivery.timeout.ms",
    "transactional.id",
    "group.id",
    "enable.auto.commit",
    "auto.offset.reset",
    "enable.partition.eof",
    "plugin.library.paths",
];

#[derive(Clone)]
pub struct Address {
    settings: BTreeMap<String, String>,
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let form = "write it as kafka://HOST:PORT, with commas between several";
        let rest = url.split_once("://").map_or("", |(_, rest)| rest);
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        let hosts = hosts.trim_end_matches('/');
        if hosts.is_empty() || hosts.contains('/') {
            return Err(Error::usage("a Kafka URL has brokers, and no topic").hint(form));
        }
        let (mut address, mut has_tls) =
            (Self { settings: [("bootstrap.servers".to_owned(), hosts.to_owned())].into() }, false);
        for (name, value) in
            parameters.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        {
            let (value, wrong) = (decode(value), |choices: &str| {
                Error::usage(format!("`{name}` cannot be `{value}`")).hint(format!("the choices are {choices}"))
            });
            has_tls |= name.starts_with("ssl") && !name.contains('.');
            match name {
                "messages" => {}
                "tls" => has_tls |= value.parse::<bool>().map_err(|_| wrong("true and false"))?,
                "sasl" if MECHANISMS.contains(&&*value.to_lowercase()) => {
                    address.set("sasl.mechanism", &value.to_uppercase())?
                }
                "sasl" => return Err(wrong(&MECHANISMS.join(", "))),
                "sslrootcert" => address.set("ssl.ca.location", &value)?,
                "sslcert" => address.set("ssl.certificate.location", &value)?,
                "sslkey" => address.set("ssl.key.location", &value)?,
                _ if name.contains('.') || OURS.contains(&name) => address.set(name, &value)?,
                _ => {
                    let error = Error::usage(format!("the Kafka URL has an unknown parameter `{name}`"));
                    return Err(error.hint(names::suggest(name, PARAMETERS.into_iter())));
                }
            }
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if address.settings.contains_key("sasl.mechanism") == user.is_empty() {
            return Err(Error::usage("a login to Kafka needs a user, and its mechanism in `sasl`").hint(format!(
                "write kafka://USER:PASSWORD@HOST:PORT?sasl=NAME, with one of {}",
                MECHANISMS.join(", ")
            )));
        }
        if !user.is_empty() {
            address.set("sasl.username", &decode(user))?;
            address.set("sasl.password", &decode(password))?;
        }
        let protocol =
            [["plaintext", "ssl"], ["sasl_plaintext", "sasl_ssl"]][usize::from(!user.is_empty())][usize::from(has_tls)];
        address.settings.entry("security.protocol".to_owned()).or_insert_with(|| protocol.to_owned());
        Ok(address)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        if OURS.contains(&name) {
            return Err(Error::usage(format!("`{name}` cannot be set, as Towpath's guarantees rest on it")));
        }
        // The library's own message would show the value.
        ClientConfig::new().set(name, value).create_native_config().map_err(|error| match error {
            rdkafka::error::KafkaError::ClientConfig(_, why, ..) => {
                Error::usage(format!("Kafka's client does not take `{name}`: {why}"))
            }
            _ => Error::usage(format!("Kafka's client does not take `{name}`")),
        })?;
        self.settings.insert(name.to_owned(), value.to_owned());
        Ok(())
    }

    /// `usual` are for what the URL does not set.
    pub(crate) fn config(&self, usual: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        let common = [
            ("client.id", "towpath"),
            ("log_level", "0"),
            ("enable.metrics.push", "false"),
            ("socket.keepalive.enable", "true"),
        ];
        for (name, value) in
            common.iter().chain(usual).copied().chain(self.settings.iter().map(|(name, value)| (&**name, &**value)))
        {
            config.set(name, value);
        }
        config
    }

    /// The most that one message may have, as librdkafka counts it.
    pub fn largest_message(&self) -> usize {
        const FRAMING: usize = 36;
        self.settings.get("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(1_000_000) - FRAMING
    }
}

impl Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "kafka://{}", self.settings["bootstrap.servers"])
    }
}
