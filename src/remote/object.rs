//! The format of an object: a header line, a nonce, and its entries under ChaCha20-Poly1305.
//!
//! An object's name and its cipher key are two different hashes of the key that it is looked up by.
//! So the server, which sees only names, can read nothing. Each entry is signed by itself, together
//! with the object's name, so that a writer can keep the entries of others.

use bstr::BString;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};

use super::backend::MAX_OBJECT;
use crate::util::container::Format;
use crate::util::signing::{PublicKey, SigningKey};
use crate::util::{Digest, random};

/// The version is part of each name too, so releases that differ in it never meet.
const FORMAT: Format = Format { magic: "comgr-sandbox remote ", version: 1 };
const MAX_ENTRIES_OF_ONE_SIGNER: usize = 8;
const MAX_ENTRIES: usize = 32;
/// Older entries are dropped from a larger object, since a reader downloads them all.
const MAX_SHARED_SIZE: usize = 16 << 20;
/// Leaves room for the framing.
pub const MAX_PAYLOAD: usize = MAX_OBJECT.0 as usize - 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Object {
    /// The key of the list of objects that its last writer sent.
    pub batch: Option<Digest>,
    /// The newest first.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// An entry replaces one with the same ID and signer.
    id: Digest,
    signature: Option<(PublicKey, BString)>,
    pub payload: BString,
}

fn derived(purpose: &str, key: Digest) -> Digest {
    Digest::of(&[&FORMAT.header()[..], purpose.as_bytes(), &key.0].concat())
}

pub fn name_of(key: Digest) -> Digest {
    derived("name", key)
}

fn cipher(key: Digest) -> LessSafeKey {
    let key = UnboundKey::new(&CHACHA20_POLY1305, &derived("cipher", key).0);
    LessSafeKey::new(key.expect("a digest is as long as a key"))
}

fn signed_message(key: Digest, id: Digest, payload: &[u8]) -> Vec<u8> {
    [&FORMAT.header()[..], &name_of(key).0, &id.0, &Digest::of(payload).0].concat()
}

impl Entry {
    pub fn new(key: Digest, id: Digest, payload: Vec<u8>, signer: Option<&SigningKey>) -> Self {
        let sign =
            |it: &SigningKey| (it.public(), it.sign(&signed_message(key, id, &payload)).into());
        Self { id, signature: signer.map(sign), payload: payload.into() }
    }

    /// Of an entry that [`Object::open`] has returned, the signature has been checked.
    pub fn signer(&self) -> Option<PublicKey> {
        self.signature.as_ref().map(|(signer, _)| *signer)
    }

    fn is_authentic(&self, key: Digest) -> bool {
        self.signature.as_ref().is_none_or(|(signer, signature)| {
            signer.has_signed(&signed_message(key, self.id, &self.payload), signature)
        })
    }
}

impl Object {
    /// `None` if the object has been altered, or belongs to another key.
    pub fn open(key: Digest, bytes: &[u8]) -> Option<Self> {
        let (nonce, sealed) = bytes.strip_prefix(&FORMAT.header()[..])?.split_first_chunk()?;
        let (nonce, mut sealed) = (Nonce::assume_unique_for_key(*nonce), sealed.to_vec());
        let plain = cipher(key).open_in_place(nonce, Aad::empty(), &mut sealed).ok()?;
        let object: Self = rmp_serde::from_slice(plain).ok()?;
        let entries = &object.entries;
        (entries.len() <= MAX_ENTRIES && entries.iter().all(|it| it.is_authentic(key)))
            .then_some(object)
    }

    pub fn seal(&self, key: Digest) -> Vec<u8> {
        let mut sealed = rmp_serde::to_vec(self).expect("an object is plain data");
        let nonce: [u8; NONCE_LEN] = random();
        cipher(key)
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::empty(),
                &mut sealed,
            )
            .expect("an object is far below the cipher's limit");
        [&FORMAT.header()[..], &nonce, &sealed].concat()
    }

    pub fn find(&self, id: Digest, signer: Option<PublicKey>) -> Option<&Entry> {
        self.entries.iter().find(|it| it.id == id && it.signer() == signer)
    }

    /// Drops the oldest entries that no longer fit, and unsigned ones before any that is signed.
    pub fn add(&mut self, new: Entry) {
        let signer = new.signer();
        self.entries.retain(|it| it.id != new.id || it.signer() != signer);
        let mut own = 1;
        self.entries.retain(|it| {
            own += usize::from(it.signer() == signer);
            it.signer() != signer || own <= MAX_ENTRIES_OF_ONE_SIGNER
        });
        self.entries.insert(0, new);
        let size = |entries: &[Entry]| entries.iter().map(|it| it.payload.len()).sum::<usize>();
        while self.entries.len() > MAX_ENTRIES
            || (self.entries.len() > 1 && size(&self.entries) > MAX_SHARED_SIZE)
        {
            let unsigned = self.entries.iter().rposition(|it| it.signature.is_none());
            self.entries.remove(unsigned.unwrap_or(self.entries.len() - 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const KEY: Digest = Digest([1; 32]);

    fn entry(id: u8, signer: Option<u8>) -> Entry {
        let signer = signer.map(|seed| SigningKey::from_seed([seed; 32]));
        Entry::new(KEY, Digest([id; 32]), vec![id], signer.as_ref())
    }

    fn object_of(entries: impl IntoIterator<Item = Entry>) -> Object {
        let mut object = Object::default();
        entries.into_iter().for_each(|entry| object.add(entry));
        object
    }

    /// Anyone who has the source knows the cipher key, so only the signature stops these.
    #[test]
    fn a_signed_entry_cannot_be_edited_or_moved_by_one_who_knows_the_keys() {
        let (signed, other_key) = (entry(1, Some(7)), Digest([2; 32]));
        let opens = |key, entry| Object::open(key, &object_of([entry]).seal(key)).is_some();
        assert!(opens(KEY, signed.clone()));
        assert!(!opens(other_key, signed.clone()));
        assert!(!opens(KEY, Entry { payload: "other".into(), ..signed }));
    }

    #[test]
    fn unsigned_writers_do_not_push_out_a_signed_entry() {
        let mut object =
            object_of([entry(0, Some(7))].into_iter().chain((0..50).map(|id| entry(id, None))));
        assert_eq!(object.entries.len(), MAX_ENTRIES_OF_ONE_SIGNER + 1);
        object.add(Entry::new(KEY, KEY, vec![0; MAX_SHARED_SIZE], None));
        assert_eq!(object.entries, [entry(0, Some(7))]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_reads_back_and_any_change_is_refused(
            entries in prop::collection::vec((0..4_u8, prop::option::of(0..2_u8)), 0..4),
            place: prop::sample::Index,
            change in 1..=255_u8,
        ) {
            let object = object_of(entries.into_iter().map(|(id, signer)| entry(id, signer)));
            let mut bytes = object.seal(KEY);
            prop_assert_eq!(Object::open(KEY, &bytes), Some(object));
            prop_assert_eq!(Object::open(Digest([2; 32]), &bytes), None);
            let at = place.index(bytes.len());
            prop_assert_eq!(Object::open(KEY, &bytes[..at]), None);
            bytes[at] ^= change;
            prop_assert_eq!(Object::open(KEY, &bytes), None);
        }
    }
}
