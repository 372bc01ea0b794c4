//! A node's keys. age encrypts but tells nothing of the sender, so the same secret also gives an Ed25519 key that signs.

#![expect(
    deprecated,
    reason = "a post-quantum public key has 2,000 characters, and older age tools cannot open its files"
)]

use std::fmt;
use std::io::{Read, Write};
use std::path::Path;
use std::str::FromStr;

use age::secrecy::ExposeSecret;
use age::x25519::{Identity, Recipient};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use sha2::{Digest, Sha256};
use towpath_core::{Context, Error, Result};

pub struct SecretKey {
    identity: Identity,
    signer: Ed25519KeyPair,
}

#[derive(Debug, Clone)]
pub struct PublicKey {
    recipient: Recipient,
    verifier: [u8; 32],
}

impl SecretKey {
    /// Makes the file, unless it is there. It is one of age's own.
    pub fn read_or_make(path: &Path) -> Result<Self> {
        if !path.exists() {
            let mut options = std::fs::File::options();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            let written = options.write(true).create_new(true).open(path).and_then(|mut file| {
                writeln!(file, "{}", Identity::generate().to_string().expose_secret()).and_then(|()| file.sync_all())
            });
            written.context(|| format!("cannot write {}", path.display()))?;
        }
        Self::read(path)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let doing = || format!("cannot read the key {}", path.display());
        let text =
            std::fs::read_to_string(path).context(doing).map_err(|error| error.hint("`towpath key FILE` makes one"))?;
        let identity: Identity = text
            .lines()
            .map(str::trim)
            .find(|line| line.starts_with("AGE-"))
            .unwrap_or_default()
            .parse()
            .context(doing)?;
        let seed = Sha256::new()
            .chain_update("towpath signing key\0")
            .chain_update(identity.to_string().expose_secret())
            .finalize();
        Ok(Self { signer: Ed25519KeyPair::from_seed_unchecked(&seed).context(doing)?, identity })
    }

    pub fn public(&self) -> PublicKey {
        PublicKey {
            recipient: self.identity.to_public(),
            verifier: self.signer.public_key().as_ref().try_into().expect("the key has 32 bytes"),
        }
    }

    pub fn sign(&self, text: &str) -> String {
        hex::encode(self.signer.sign(text.as_bytes()))
    }

    pub fn decrypt<'a>(&self, bytes: &'a [u8]) -> Option<impl Read + 'a> {
        age::Decryptor::new_buffered(bytes).ok()?.decrypt([&self.identity as _].into_iter()).ok()
    }
}

impl PublicKey {
    pub fn has_signed(&self, text: &str, signature: &str) -> bool {
        hex::decode(signature).is_ok_and(|signature| {
            UnparsedPublicKey::new(&ED25519, self.verifier).verify(text.as_bytes(), &signature).is_ok()
        })
    }
}

/// Any one of the recipients can open it.
pub fn encrypt<'a>(bytes: &[u8], recipients: impl Iterator<Item = &'a PublicKey>) -> Result<Vec<u8>> {
    let doing = || "cannot encrypt";
    let encryptor = age::Encryptor::with_recipients(recipients.map(|key| &key.recipient as _)).context(doing)?;
    let mut out = encryptor.wrap_output(Vec::with_capacity(bytes.len() + bytes.len() / 1024 + 4096)).context(doing)?;
    out.write_all(bytes).and_then(|()| out.finish()).context(doing)
}

impl fmt::Display for PublicKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.recipient, hex::encode(self.verifier))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (recipient, verifier) = text.trim().split_once('.')?;
            Some(Self { recipient: recipient.parse().ok()?, verifier: hex::decode(verifier).ok()?.try_into().ok()? })
        };
        parse()
            .ok_or_else(|| Error::usage("its `key` is no public key").hint("`towpath key FILE` prints it on that node"))
    }
}
