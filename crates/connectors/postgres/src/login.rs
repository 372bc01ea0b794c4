//! The start of a connection: TLS, then a password in whichever way the server asks for it.

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use towpath_core::{Context, Error, Result};
use towpath_sql::net::{Address, Wire};

use crate::client::{next_message, server_error};

/// Returns a connection that is ready for a query, and the server's major version.
pub fn log_in(address: &Address, ask_for_tls: bool, replicates: bool) -> Result<(Wire, u32)> {
    let mut wire = Wire::connect(address)?;
    if ask_for_tls {
        send(&mut wire, |out| {
            frontend::ssl_request(out);
            Ok(())
        })?;
        if wire.take(1)? == b"S" { wire.start_tls(address)? } else { address.allow_plain()? }
    }
    let database = if address.database.is_empty() { &address.user } else { &address.database };
    let parameters = [
        ("user", &*address.user),
        ("database", database),
        ("client_encoding", "UTF8"),
        ("application_name", "towpath"),
    ];
    send(&mut wire, |out| {
        frontend::startup_message(parameters.into_iter().chain(replicates.then_some(("replication", "database"))), out)
    })?;
    if !b"REv".contains(&wire.peek::<1>()?[0]) {
        return Err(Error::failed("what answers there is not PostgreSQL").hint("check the port"));
    }

    let (password, mut scram, mut version) = (address.password.as_bytes(), None, 0);
    let failed = || "the login failed";
    loop {
        let (tag, body) = next_message(&mut wire)?;
        let body = body.to_vec();
        match (tag, body.split_first_chunk().map(|(code, data)| (u32::from_be_bytes(*code), data)), &mut scram) {
            (b'E', ..) => return Err(server_error(&body)),
            (b'R', Some((0, _)), None) => {}
            (b'R', Some((3 | 5 | 10, _)), None) if password.is_empty() => {
                return Err(Error::failed("the server wants a password").hint("put it in the URL, or in PGPASSWORD"));
            }
            (b'R', Some((3, _)), None) => send(&mut wire, |out| frontend::password_message(password, out))?,
            (b'R', Some((5, &[a, b, c, d])), None) => {
                let hash = md5_hash(address.user.as_bytes(), password, [a, b, c, d]);
                send(&mut wire, |out| frontend::password_message(hash.as_bytes(), out))?;
            }
            (b'R', Some((10, _)), None) => {
                let exchange = scram.insert(ScramSha256::new(password, ChannelBinding::unsupported()));
                send(&mut wire, |out| frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), out))?;
            }
            (b'R', Some((11, challenge)), Some(exchange)) => {
                exchange.update(challenge).context(failed)?;
                send(&mut wire, |out| frontend::sasl_response(exchange.message(), out))?;
            }
            (b'R', Some((12, proof)), Some(exchange)) => {
                exchange.finish(proof).context(failed)?;
                scram = None;
            }
            (b'R', ..) => {
                return Err(Error::failed("the server asks for a kind of login other than SCRAM, MD5 or a password"));
            }
            (b'Z', _, None) => return wire.logged_in().map(|()| (wire, version)),
            (b'S', ..) => {
                if let Some(text) = body.strip_prefix(b"server_version\0") {
                    version = text
                        .iter()
                        .take_while(|byte| byte.is_ascii_digit())
                        .fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
                }
            }
            _ => {}
        }
    }
}

fn send(wire: &mut Wire, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
    let mut message = BytesMut::new();
    write(&mut message).context(|| "the login cannot be sent")?;
    wire.send(&message)
}
