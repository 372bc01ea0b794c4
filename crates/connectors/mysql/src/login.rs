//! The start of a connection: TLS, then a password in whichever way the server asks for it.

use mysql_common::constants::CapabilityFlags as Can;
use mysql_common::io::ParseBuf;
use mysql_common::packets::HandshakePacket;
use mysql_common::scramble::{create_response_for_ed25519, scramble_native, scramble_sha256};
use towpath_core::{Error, Result};
use towpath_sql::net::{Address, Wire};

use crate::packets::{Packets, error_parts, garbled, server_error};

const UTF8MB4: u8 = 45;
const NATIVE: &[u8] = b"mysql_native_password";
const CACHING_SHA2: &[u8] = b"caching_sha2_password";

pub fn log_in(address: &Address, ask_for_tls: bool) -> Result<Packets> {
    let mut packets = Packets::new(Wire::connect(address)?);
    let greeting = receive(&mut packets)?;
    let not_mysql = |_| Error::failed("what answers there is not MySQL").hint("check the port");
    let greeting: HandshakePacket = ParseBuf(&greeting).parse(()).map_err(not_mysql)?;

    let mut wanted = Can::CLIENT_LONG_PASSWORD | Can::CLIENT_PROTOCOL_41 | Can::CLIENT_SECURE_CONNECTION;
    wanted |=
        Can::CLIENT_TRANSACTIONS | Can::CLIENT_LOCAL_FILES | Can::CLIENT_PLUGIN_AUTH | Can::CLIENT_CONNECT_WITH_DB;
    wanted.set(Can::CLIENT_SSL, ask_for_tls && greeting.capabilities().contains(Can::CLIENT_SSL));
    let header = [&wanted.bits().to_le_bytes()[..], &(1u32 << 30).to_le_bytes(), &[UTF8MB4], &[0; 23]].concat();
    if wanted.contains(Can::CLIENT_SSL) {
        packets.send(&header)?;
        packets.wire.start_tls(address)?;
    } else {
        address.allow_plain()?;
    }

    let password = address.password.as_bytes();
    let mut nonce = greeting.nonce();
    let plugin = if greeting.auth_plugin_name_ref() == Some(CACHING_SHA2) { CACHING_SHA2 } else { NATIVE };
    let proof = prove(plugin, &nonce, password)?;
    let (user, database) = (address.user.as_bytes(), address.database.as_bytes());
    packets.send(&[&header[..], user, &[0, proof.len() as u8], &proof, database, &[0], plugin, &[0]].concat())?;
    let terminated = [password, &[0]].concat();
    loop {
        match &receive(&mut packets)?[..] {
            [0, ..] => return packets.wire.logged_in().map(|()| packets),
            [0xFE, switch @ ..] => {
                let (plugin, data) = switch.split_at(switch.iter().position(|&byte| byte == 0).ok_or_else(garbled)?);
                nonce = data[1..].to_vec();
                packets.send(&prove(plugin, &nonce, password)?)?;
            }
            // The server had the password cached.
            [1, 3] => {}
            // It needs the password itself: inside TLS, or else encrypted with a key that we ask for.
            [1, 4] if packets.wire.is_encrypted() => packets.send(&terminated)?,
            [1, 4] => packets.send(&[2])?,
            [1, key @ ..] if key.starts_with(b"-----BEGIN") => {
                let masked: Vec<_> = terminated.iter().zip(nonce.iter().take(20).cycle()).map(|(a, b)| a ^ b).collect();
                packets.send(&mysql_common::crypto::encrypt(&masked, key))?;
            }
            _ => return Err(garbled()),
        }
    }
}

fn receive(packets: &mut Packets) -> Result<Vec<u8>> {
    let packet = packets.receive()?;
    error_parts(packet).map_or(Ok(packet.to_vec()), |(code, message)| Err(server_error(code, message)))
}

fn prove(plugin: &[u8], nonce: &[u8], password: &[u8]) -> Result<Vec<u8>> {
    let short_nonce = nonce.get(..20).ok_or_else(garbled);
    Ok(match plugin {
        NATIVE => scramble_native(short_nonce?, password).map(Vec::from).unwrap_or_default(),
        CACHING_SHA2 => scramble_sha256(short_nonce?, password).map(Vec::from).unwrap_or_default(),
        b"client_ed25519" => create_response_for_ed25519(password, nonce).into(),
        other => {
            let error =
                Error::failed(format!("the user logs in by `{}`, which Towpath lacks", String::from_utf8_lossy(other)));
            return Err(error.hint("use a user with caching_sha2_password, mysql_native_password or ed25519"));
        }
    })
}
