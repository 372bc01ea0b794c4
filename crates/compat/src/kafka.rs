//! The settings of Kafka's Java clients, as a URL of ours.

use regex::Regex;
use towpath_core::{Error, Result};

use crate::plan::{Plan, encoded};
use crate::settings::Settings;

/// Both clients have these, with one meaning.
const ALIKE: [&str; 7] = [
    "batch.size",
    "client.id",
    "compression.type",
    "linger.ms",
    "request.timeout.ms",
    "retry.backoff.ms",
    "metadata.max.age.ms",
];

/// Whatever they say, a message is sent until every replica has it, once and in order.
const OUTDONE: [&str; 12] = [
    "acks",
    "retries",
    "enable.idempotence",
    "max.in.flight.requests.per.connection",
    "delivery.timeout.ms",
    "max.block.ms",
    "metadata.fetch.timeout.ms",
    "buffer.memory",
    "key.serializer",
    "value.serializer",
    "max.poll.records",
    "session.timeout.ms",
];

/// `settings` were written after `prefix`.
pub fn url(servers: &str, mut settings: Settings, prefix: &str, plan: &mut Plan) -> Result<String> {
    let mut own: Vec<_> = ALIKE.into_iter().filter_map(|name| Some((name, settings.text(name)?))).collect();
    own.extend(settings.text("max.request.size").map(|bytes| ("message.max.bytes", bytes)));
    let protocol = settings.choice("security.protocol", &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"])?;
    own.extend(protocol.ends_with("SSL").then(|| ("tls", "true".to_owned())));
    if let Some(store) = settings.text("ssl.truststore.location") {
        if !settings.text("ssl.truststore.type").is_some_and(|kind| kind.eq_ignore_ascii_case("pem")) {
            return Err(Error::usage(format!(
                "`{prefix}ssl.truststore.location` is supported only with `{prefix}ssl.truststore.type=PEM`"
            ))
            .hint("`keytool -exportcert -rfc` writes a Java store's certificate as PEM"));
        }
        own.push(("sslrootcert", store));
    }
    const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";
    own.extend(settings.raw(HOST_CHECK).filter(|way| way.trim().is_empty()).map(|_| (HOST_CHECK, "none".to_owned())));
    let mut login = String::new();
    if protocol.starts_with("SASL") {
        let (mechanism, entry) = (settings.required("sasl.mechanism")?, settings.required("sasl.jaas.config")?);
        let [user, password] = ["username", "password"].map(|name| {
            let found =
                Regex::new(&format!(r#"{name}\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s;]+))"#)).ok()?.captures(&entry)?;
            Some(found.extract::<1>().1[0].to_owned())
        });
        login = plan.login("kafka", user.as_deref(), password.as_deref());
        own.push(("sasl", mechanism.to_lowercase()));
    }
    settings.pass_over(&OUTDONE);
    settings.finish(prefix)?;
    let parameters: Vec<_> = own.iter().map(|(name, value)| format!("{name}={}", encoded(value))).collect();
    let servers = servers.replace(' ', "").replace("PLAINTEXT://", "");
    Ok(format!("kafka://{login}{servers}{}{}", if own.is_empty() { "" } else { "?" }, parameters.join("&")))
}
