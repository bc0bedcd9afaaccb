//! The settings that every command takes: from flags, then variables, then the user's file, then the site's.

mod file;
mod layers;
mod name;
mod values;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::intercept::Variables;
use crate::job::{Limits, Size};
use crate::remote::{self, Location, Secret};
use crate::store::{self, Store};
use crate::util::signing::PublicKey;
use crate::util::{Digest, Text};
pub use file::paths as config_files;
pub use layers::Origin;
use layers::{Given, Layers};
pub use name::Name;
pub use values::{seconds, sign_key};

#[derive(Clone, Default, clap::Args)]
pub struct Flags {
    /// libamd_comgr, or the directory of an installation [env: COMGR_SANDBOX_COMGR] [default: the first found]
    #[arg(long, global = true, value_name = "LIB")]
    comgr: Option<OsString>,
    /// Where results are kept [env: COMGR_SANDBOX_STORE] [default: ~/.cache/comgr-sandbox]
    #[arg(long, global = true, value_name = "DIR")]
    store: Option<OsString>,
    /// A read-only store to check before compiling [env: COMGR_SANDBOX_READ_STORE]
    #[arg(long, global = true, value_name = "DIR")]
    read_store: Vec<OsString>,
    /// The store's size cap [env: COMGR_SANDBOX_MAX_SIZE] [default: 5G]
    #[arg(long, global = true, value_name = "SIZE")]
    max_size: Option<OsString>,
    /// The team's store: a directory, http(s)://, s3://, or `off` [env: COMGR_SANDBOX_REMOTE]
    #[arg(long, global = true, value_name = "URL")]
    remote: Option<OsString>,
    /// Take results from the remote, and send none [env: COMGR_SANDBOX_REMOTE_READ_ONLY]
    #[arg(long, global = true)]
    remote_read_only: bool,
    /// Sign what is sent to the remote, with a key from `cache keygen` [env: COMGR_SANDBOX_SIGN_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    sign_key: Option<OsString>,
    /// Take from the remote only what this public key, or the one in this file, has signed; may be repeated [env: COMGR_SANDBOX_TRUST]
    #[arg(long, global = true, value_name = "KEY")]
    trust: Vec<OsString>,
    /// The time limit of each job [env: COMGR_SANDBOX_TIMEOUT] [default: 600]
    #[arg(long, global = true, value_name = "SECONDS")]
    timeout: Option<OsString>,
    /// The address space of each job [env: COMGR_SANDBOX_MEMORY] [default: 16G]
    #[arg(long, global = true, value_name = "SIZE")]
    memory: Option<OsString>,
    /// Do not precompile the HIP header, or reuse results that did
    #[arg(long, global = true)]
    no_pch: bool,
    /// Compile every job exactly as given, and reuse only results that were built that way
    #[arg(long, global = true)]
    no_shortcuts: bool,
    /// Append key inputs, reasons for misses and worker exits to this file, or - for stderr [env: COMGR_SANDBOX_DEBUG_LOG]
    #[arg(long, global = true, value_name = "FILE")]
    debug_log: Option<OsString>,
    /// It is a flag of `run` only.
    #[arg(skip)]
    pub share_find_db: bool,
}

impl Flags {
    fn values(&self, name: Name) -> Vec<OsString> {
        let switch = |is_set: bool| Vec::from_iter(is_set.then(|| "true".into()));
        let one = |value: &Option<OsString>| Vec::from_iter(value.clone());
        match name {
            Name::Comgr => one(&self.comgr),
            Name::Store => one(&self.store),
            Name::ReadStore => self.read_store.clone(),
            Name::MaxSize => one(&self.max_size),
            Name::Remote => one(&self.remote),
            Name::RemoteToken => Vec::new(),
            Name::RemoteReadOnly => switch(self.remote_read_only),
            Name::SignKey => one(&self.sign_key),
            Name::Trust => self.trust.clone(),
            Name::ShareFindDb => switch(self.share_find_db),
            Name::Timeout => one(&self.timeout),
            Name::Memory => one(&self.memory),
            Name::NoPch => switch(self.no_pch),
            Name::NoShortcuts => switch(self.no_shortcuts),
            Name::DebugLog => one(&self.debug_log),
        }
    }
}

#[derive(Clone)]
pub struct Settings {
    pub comgr: Option<PathBuf>,
    /// `None` if there is no home directory either.
    pub store: Option<PathBuf>,
    pub read_stores: Vec<PathBuf>,
    pub max_size: Size,
    /// `None` too if there is a problem, since the setting at fault may have been `trust`.
    pub remote: Option<remote::Settings>,
    pub trusted: Vec<PublicKey>,
    pub shares_find_db: bool,
    pub timeout: Option<Duration>,
    pub memory: Option<Size>,
    pub no_pch: bool,
    pub no_shortcuts: bool,
    pub debug_log: Option<PathBuf>,
    /// The first. A setting with a problem has its default.
    pub problem: Option<Problem>,
    given: BTreeMap<Name, Given>,
}

#[derive(Clone)]
pub struct Problem {
    pub message: String,
    pub is_in_flags: bool,
}

/// What selects the per-user server.
const OF_STORE: [Name; 7] = [
    Name::Store,
    Name::ReadStore,
    Name::MaxSize,
    Name::Remote,
    Name::RemoteReadOnly,
    Name::SignKey,
    Name::Trust,
];

impl Settings {
    pub fn resolve(flags: &Flags) -> Self {
        let mut layers = Layers::read(|name| flags.values(name));
        let location = layers.one(Name::Remote, values::location).flatten();
        let is_read_only = layers.one(Name::RemoteReadOnly, values::switch) == Some(true);
        // Those who only read need not be able to open a site's key.
        let signs = location.is_some() && !is_read_only;
        let sign_key = layers.one(Name::SignKey, |file| values::sign_key(file, signs)).flatten();
        let token = layers
            .one(Name::RemoteToken, |it| Ok(Secret(it.as_encoded_bytes().trim_ascii().into())));
        let mut switch = |name| layers.one(name, values::switch) == Some(true);
        let [shares_find_db, no_pch, no_shortcuts] =
            [Name::ShareFindDb, Name::NoPch, Name::NoShortcuts].map(&mut switch);
        let max_size = layers.one(Name::MaxSize, values::size);
        Self {
            comgr: layers.one(Name::Comgr, values::path),
            store: layers.one(Name::Store, values::store).or_else(Store::default_dir),
            read_stores: layers.all(Name::ReadStore, values::store),
            max_size: max_size.unwrap_or(store::Settings::default().max_size),
            trusted: layers.all(Name::Trust, values::public_key),
            shares_find_db,
            timeout: layers.one(Name::Timeout, values::time),
            memory: layers.one(Name::Memory, values::nonzero_size),
            no_pch,
            no_shortcuts,
            debug_log: layers.one(Name::DebugLog, values::path),
            remote: (location.filter(|_| layers.problem.is_none()))
                .map(|location| remote::Settings { location, token, is_read_only, sign_key }),
            problem: (layers.problem).map(|(message, origin)| Problem {
                message,
                is_in_flags: origin == Some(Origin::Flag),
            }),
            given: layers.given,
        }
    }

    /// `None` for a default.
    pub fn origin(&self, name: Name) -> Option<&Origin> {
        self.given.get(&name).map(|given| &given.origin)
    }

    pub fn is_flag(&self, name: Name) -> bool {
        self.origin(name) == Some(&Origin::Flag)
    }

    pub fn limits(&self) -> Limits {
        let default = Limits::default();
        Limits {
            time: self.timeout.unwrap_or(default.time),
            memory: self.memory.unwrap_or(default.memory),
        }
    }

    /// The setting's values, with no credential in them.
    pub fn shown(&self, name: Name) -> Vec<Text> {
        let given = || self.given.get(&name).into_iter().flat_map(|it| it.values.clone());
        let is_on = || given().any(|it| values::switch(&it) == Ok(true));
        let one = |value: &dyn ToString| vec![value.to_string().into()];
        match name {
            Name::Comgr | Name::ReadStore | Name::SignKey | Name::DebugLog => {
                given().map(Text::from).collect()
            }
            Name::Store => self.store.iter().map(Text::from).collect(),
            Name::MaxSize => one(&self.max_size),
            Name::Remote => self.remote.iter().flat_map(|it| one(&it.location)).collect(),
            Name::RemoteToken => given().map(|_| "(set)".into()).collect(),
            Name::Trust => self.trusted.iter().flat_map(|key| one(key)).collect(),
            Name::RemoteReadOnly | Name::ShareFindDb | Name::NoPch | Name::NoShortcuts => {
                one(&is_on())
            }
            Name::Timeout => one(&self.limits().time.as_secs_f64()),
            Name::Memory => one(&self.limits().memory),
        }
    }

    /// The variables that give a process in any directory the same stores. That process reads the
    /// files itself, and inherits a variable that holds a URL, which may have a password.
    pub fn store_variables(&self) -> Variables {
        OF_STORE.into_iter().filter_map(|name| self.variable(name)).collect()
    }

    pub fn variable(&self, name: Name) -> Option<(&'static str, Option<Text>)> {
        let Given { values, origin } = self.given.get(&name)?;
        let is_url = values.iter().any(|it| remote::is_url(it));
        if matches!(origin, Origin::File { .. }) || (is_url && *origin == Origin::Variable) {
            return None;
        }
        let values = match name {
            Name::Trust => self.shown(name),
            _ => values.iter().map(|it| values::anchored(name, it, None).into()).collect(),
        };
        let list =
            bstr::join([name.separator().unwrap_or_default()], values.iter().map(|it| &it[..]));
        Some((name.variable(), Some(list[..].into())))
    }

    /// Equal for two processes that may share a server.
    pub fn store_identity(&self) -> Digest {
        let anchored =
            |dir: &PathBuf| Text::from(values::anchored(Name::Store, dir.as_os_str(), None));
        let stores = Vec::from_iter(self.store.iter().chain(&self.read_stores).map(anchored));
        let uses_aws =
            self.remote.as_ref().is_some_and(|it| matches!(it.location, Location::S3(_)));
        let variables =
            std::env::vars_os().map(|(name, value)| (Text::from(name), Text::from(value)));
        let aws = BTreeMap::from_iter(
            variables.filter(|(name, _)| uses_aws && name.starts_with(b"AWS_")),
        );
        let problem = self.problem.as_ref().map(|it| &it.message);
        Digest::of_value(&(
            stores,
            self.max_size.0,
            &self.remote,
            &self.trusted,
            Vec::from_iter(aws),
            problem,
        ))
    }
}
