//! Ed25519 keys, each as one line of text.

use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize, Serializer};

use super::random;
use super::write::{AtomicFile, PRIVATE_MODE};

const PUBLIC_PREFIX: &str = "ed25519:";
const PRIVATE_PREFIX: &str = "ed25519-private:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "hex")] pub [u8; 32]);

#[derive(Clone)]
pub struct SigningKey(Arc<Ed25519KeyPair>);

/// None of these repeats the text, which may be a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadKey {
    #[error("expected a public key as `cache keygen` prints it, beginning with {PUBLIC_PREFIX}")]
    NotPublic,
    #[error("this is a private key; give the public one, which `cache keygen` printed")]
    IsPrivate,
    #[error("it holds no private key; make one with `cache keygen`")]
    NotPrivate,
    #[error("it holds a public key; give the file that `cache keygen` wrote")]
    IsPublic,
}

fn decode(text: &str, prefix: &str) -> Option<[u8; 32]> {
    BASE64_STANDARD.decode(text.trim().strip_prefix(prefix)?).ok()?.try_into().ok()
}

impl PublicKey {
    pub fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(message, signature).is_ok()
    }

    /// Whether the text is meant as a key of either kind, and not as the name of a file.
    pub fn is_meant_by(text: &str) -> bool {
        [PUBLIC_PREFIX, PRIVATE_PREFIX].iter().any(|prefix| text.trim().starts_with(prefix))
    }
}

impl FromStr for PublicKey {
    type Err = BadKey;

    fn from_str(text: &str) -> Result<Self, BadKey> {
        let is_private = text.trim().starts_with(PRIVATE_PREFIX);
        let fault = if is_private { BadKey::IsPrivate } else { BadKey::NotPublic };
        decode(text, PUBLIC_PREFIX).map(Self).ok_or(fault)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{PUBLIC_PREFIX}{}", BASE64_STANDARD.encode(self.0))
    }
}

impl SigningKey {
    /// Writes a new key to a file that only its owner can read. Fails if the file exists.
    pub fn create(path: &Path) -> io::Result<Self> {
        let seed = random();
        let mut file = AtomicFile::create(path, PRIVATE_MODE)?;
        writeln!(file, "{PRIVATE_PREFIX}{}", BASE64_STANDARD.encode(seed))?;
        file.sync()?;
        file.commit_new().map(|()| Self::from_seed(seed))
    }

    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed").into())
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().try_into().expect("a public key has 32 bytes"))
    }

    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.0.sign(message).as_ref().into()
    }
}

impl FromStr for SigningKey {
    type Err = BadKey;

    fn from_str(text: &str) -> Result<Self, BadKey> {
        let is_public = text.trim().starts_with(PUBLIC_PREFIX);
        let fault = if is_public { BadKey::IsPublic } else { BadKey::NotPrivate };
        decode(text, PRIVATE_PREFIX).map(Self::from_seed).ok_or(fault)
    }
}

/// As its public key.
impl Serialize for SigningKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.public().serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// The first test vector of RFC 8032.
    #[test]
    fn a_private_key_is_an_ed25519_seed() {
        let seed = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60";
        let text =
            format!("{PRIVATE_PREFIX}{}\r\n", BASE64_STANDARD.encode(hex::decode(seed).unwrap()));
        let public = text.parse::<SigningKey>().unwrap().public();
        let expected = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
        assert_eq!(hex::encode(public.0), expected);
        assert_eq!(text.parse::<PublicKey>(), Err(BadKey::IsPrivate));
        assert_eq!(public.to_string().parse::<SigningKey>().err(), Some(BadKey::IsPublic));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_public_key_reads_back_only_when_whole(bytes: [u8; 32], cut: prop::sample::Index) {
            let text = PublicKey(bytes).to_string();
            prop_assert_eq!(text.parse(), Ok(PublicKey(bytes)));
            prop_assert!(text[..cut.index(text.len())].parse::<PublicKey>().is_err());
        }
    }
}
