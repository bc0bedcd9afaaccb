//! comgr's large device libraries, and the copies that were last trimmed from them.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use bstr::ByteSlice;
use parking_lot::Mutex;

use crate::clang::bitcode;
use crate::sandbox::Library;

/// Each takes about a megabyte.
const MAX_COPIES: usize = 8;

type Name = Box<[u8]>;

pub struct Libraries {
    /// In the order in which they are linked.
    whole: Vec<Library>,
    /// Of all their functions, unmangled.
    names: HashSet<Name>,
    /// By the names that were asked for. The newest comes last.
    copies: Mutex<VecDeque<(BTreeSet<Name>, Arc<Trimmed>)>>,
}

#[derive(Default)]
pub struct Trimmed {
    pub libraries: Vec<Library>,
    dropped: HashSet<Name>,
}

impl Libraries {
    pub fn new(whole: Vec<Library>) -> Self {
        let symbols = whole.iter().filter_map(|it| bitcode::symbols(&it.bytes)).flatten();
        let names = HashSet::<&[u8]>::from_iter(symbols.map(unmangled));
        Self { names: names.into_iter().map(Name::from).collect(), whole, copies: Mutex::default() }
    }

    /// With every overload of each function that a word names, and all that those call.
    pub fn trimmed_to<'a>(&self, words: impl Iterator<Item = &'a [u8]>) -> Arc<Trimmed> {
        let roots =
            BTreeSet::from_iter(words.filter_map(|it| self.names.get(unmangled(it)).cloned()));
        if let Some((_, known)) = self.copies.lock().iter().find(|(asked, _)| *asked == roots) {
            return known.clone();
        }
        let trimmed = Arc::new(self.trim(roots.iter().map(|it| &**it).collect()));
        let mut copies = self.copies.lock();
        if copies.len() == MAX_COPIES {
            copies.pop_front();
        }
        copies.push_back((roots, trimmed.clone()));
        trimmed
    }

    fn trim<'a>(&'a self, mut roots: HashSet<&'a [u8]>) -> Trimmed {
        let mut all = Trimmed::default();
        for Library { name, bytes } in &self.whole {
            let is_root = |symbol: &[u8]| roots.contains(unmangled(symbol));
            if let Some(bitcode::Trimmed { bytes, imports, dropped }) =
                bitcode::trim(bytes, is_root)
            {
                roots.extend(imports.into_iter().map(unmangled));
                all.dropped.extend(dropped.into_iter().map(Name::from));
                all.libraries.push(Library { name, bytes });
            }
        }
        all
    }
}

impl Trimmed {
    /// Whether a module that was linked with these libraries names nothing that they lack.
    pub fn suffice_for(&self, linked: &[u8]) -> bool {
        bitcode::symbols(linked).is_some_and(|all| all.iter().all(|it| !self.dropped.contains(*it)))
    }
}

/// `sin` for `_Z3sinf`. A full demangler would take longer than trimming saves.
fn unmangled(symbol: &[u8]) -> &[u8] {
    let name = symbol.strip_prefix(b"_Z").and_then(|rest| {
        let (digits, rest) = rest.split_at(rest.iter().position(|it| !it.is_ascii_digit())?);
        rest.get(..digits.to_str().ok()?.parse().ok()?)
    });
    name.unwrap_or(symbol)
}
