//! The names of the settings.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Comgr,
    Store,
    ReadStore,
    MaxSize,
    Remote,
    RemoteToken,
    RemoteReadOnly,
    SignKey,
    Trust,
    ShareFindDb,
    Timeout,
    Memory,
    NoPch,
    NoShortcuts,
    DebugLog,
}

/// Each with its name as a flag and in a file, and its variable.
const NAMES: [(Name, &str, &str); 15] = [
    (Name::Comgr, "comgr", "COMGR_SANDBOX_COMGR"),
    (Name::Store, "store", "COMGR_SANDBOX_STORE"),
    (Name::ReadStore, "read-store", "COMGR_SANDBOX_READ_STORE"),
    (Name::MaxSize, "max-size", "COMGR_SANDBOX_MAX_SIZE"),
    (Name::Remote, "remote", "COMGR_SANDBOX_REMOTE"),
    (Name::RemoteToken, "remote-token", "COMGR_SANDBOX_REMOTE_TOKEN"),
    (Name::RemoteReadOnly, "remote-read-only", "COMGR_SANDBOX_REMOTE_READ_ONLY"),
    (Name::SignKey, "sign-key", "COMGR_SANDBOX_SIGN_KEY"),
    (Name::Trust, "trust", "COMGR_SANDBOX_TRUST"),
    (Name::ShareFindDb, "share-find-db", "COMGR_SANDBOX_SHARE_FIND_DB"),
    (Name::Timeout, "timeout", "COMGR_SANDBOX_TIMEOUT"),
    (Name::Memory, "memory", "COMGR_SANDBOX_MEMORY"),
    (Name::NoPch, "no-pch", "COMGR_SANDBOX_NO_PCH"),
    (Name::NoShortcuts, "no-shortcuts", "COMGR_SANDBOX_NO_SHORTCUTS"),
    (Name::DebugLog, "debug-log", "COMGR_SANDBOX_DEBUG_LOG"),
];

impl Name {
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.into_iter().map(|(name, ..)| name)
    }

    pub fn word(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn variable(self) -> &'static str {
        NAMES[self as usize].2
    }

    /// What separates the values in its variable, if it is a list.
    pub fn separator(self) -> Option<u8> {
        match self {
            Self::ReadStore => Some(b':'),
            Self::Trust => Some(b','),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_in_order_and_each_variable_is_named_after_its_flag() {
        for (name, word, _) in NAMES {
            let variable = format!("COMGR_SANDBOX_{}", word.to_uppercase().replace('-', "_"));
            assert_eq!((name.word(), name.variable()), (word, &*variable));
        }
    }
}
