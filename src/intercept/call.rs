//! Decodes the messages of `wire`, turns a call into a request, and encodes the reply.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;

use bstr::ByteSlice;

use super::whole_job::{self, WholeJob};
use super::{CallOptions, wire};
use crate::comgr::numbering::{self, Numbering};
use crate::engine::{CompileOptions, Request};
use crate::job::{Action, ActionKind, Input, Job, Target};
use crate::toolchain::{ReadVariables, offered_variables};
use crate::util::{Contents, RecentContents, Text};

const MAX_TEXT: u64 = 2 << 30;
const OLDEST_VERSION: u64 = 2;

/// The messages of `comgr-sandbox server`. The reply to each is JSON.
#[derive(Clone, Copy)]
pub enum Control {
    Status = 100,
    Stop,
}

pub enum Incoming {
    Call(Box<Call>),
    Bypassed,
    ServedElsewhere,
    Loaded(Text),
    Control(Control),
    WholeJob(Box<WholeJob>),
    OtherVersion,
}

/// Why a call was left to the program's own comgr.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Bypass {
    #[error("a setting that is not known")]
    Setting,
    #[error("the program has loaded another release of comgr-sandbox")]
    Protocol,
    #[error("comgr rejected it with no message")]
    Refused,
    #[error("the program could not reach the sandbox")]
    Unreachable,
    #[error("{0}")]
    Error(String),
}

pub struct Call {
    /// Of the interposer's protocol.
    pub version: u64,
    /// Earlier calls that went to comgr without our knowing.
    pub unreported: u64,
    /// Of `amd_comgr_do_action` in the program.
    pub address: u64,
    action: u64,
    flags: u64,
    language: u64,
    isa: Text,
    include_dir: Text,
    working_dir: Text,
    options: Vec<Text>,
    block_sizes: Vec<usize>,
    variables: Vec<Text>,
    startup_variables: Vec<Text>,
    data: Vec<DataObject>,
}

pub struct DataObject {
    pub kind: u32,
    pub name: Text,
    pub bytes: Vec<u8>,
}

struct Fields<'a>(BufReader<&'a UnixStream>);

impl Fields<'_> {
    fn number(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    fn bytes(&mut self) -> io::Result<Vec<u8>> {
        let length = Some(self.number()?).filter(|length| *length <= MAX_TEXT);
        let mut bytes = vec![0; length.ok_or(io::ErrorKind::FileTooLarge)? as usize];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn text(&mut self) -> io::Result<Text> {
        Ok(self.bytes()?[..].into())
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        let mut items = Vec::new();
        while self.number()? != 0 {
            items.push(item(self)?);
        }
        Ok(items)
    }
}

impl Incoming {
    pub fn read(stream: &UnixStream) -> io::Result<Self> {
        let mut fields = Fields(BufReader::with_capacity(64 << 10, stream));
        let (magic, version) = (fields.number()?, fields.number()?);
        if magic != wire::MAGIC || !(OLDEST_VERSION..=wire::VERSION).contains(&version) {
            return Ok(Self::OtherVersion);
        }
        Ok(match fields.number()? {
            wire::CALL => Self::Call(Call::read(fields, version)?.into()),
            wire::BYPASSED => Self::Bypassed,
            wire::SERVED_ELSEWHERE => Self::ServedElsewhere,
            wire::LOADED => {
                let name = [fields.number()?, fields.number()?].map(u64::to_le_bytes).concat();
                Self::Loaded(name.split_str("\0").next().unwrap_or_default().into())
            }
            whole_job::KIND => {
                Self::WholeJob(rmp_serde::from_slice(&fields.bytes()?).map_err(io::Error::other)?)
            }
            other => [Control::Status, Control::Stop]
                .into_iter()
                .find(|control| *control as u64 == other)
                .map_or(Self::OtherVersion, Self::Control),
        })
    }
}

/// Sends the message, and returns the reply.
pub fn ask(mut stream: &UnixStream, control: Control) -> io::Result<Vec<u8>> {
    stream
        .write_all(&[wire::MAGIC, wire::VERSION, control as u64].map(u64::to_le_bytes).concat())?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).map(|_| reply)
}

fn value_in(variables: &[Text], name: &str) -> Option<Text> {
    let value =
        |entry: &Text| Some(entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.into());
    variables.iter().find_map(value)
}

/// The objects come by kind, and those of one kind are in order whatever their times say.
fn in_order_added(mut objects: Vec<(u64, DataObject)>) -> Vec<DataObject> {
    for index in 1..objects.len() {
        if objects[index].1.kind == objects[index - 1].1.kind {
            objects[index].0 = objects[index].0.max(objects[index - 1].0);
        }
    }
    objects.sort_by_key(|(time, _)| *time);
    objects.into_iter().map(|(_, object)| object).collect()
}

impl Call {
    fn read(mut fields: Fields, version: u64) -> io::Result<Self> {
        Ok(Self {
            version,
            unreported: fields.number()?,
            address: fields.number()?,
            action: fields.number()?,
            flags: fields.number()?,
            language: fields.number()?,
            isa: fields.text()?,
            include_dir: fields.text()?,
            working_dir: fields.text()?,
            options: fields.list(Fields::text)?,
            block_sizes: fields.list(|it| Ok(it.number()? as usize))?,
            variables: fields.list(Fields::text)?,
            startup_variables: fields.list(Fields::text)?,
            data: in_order_added(fields.list(|it| {
                let time = if version > OLDEST_VERSION { it.number()? } else { 0 };
                let kind = it.number()? as u32;
                Ok((time, DataObject { kind, name: it.text()?, bytes: it.bytes()? }))
            })?),
        })
    }

    /// As the program's variables were when it started.
    pub fn options(&self) -> CallOptions {
        CallOptions::among(|name| value_in(&self.startup_variables, name))
    }

    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    /// Whether it unpacks a code object, with an action that the interposer does not know as such.
    pub fn only_unpacks(&self, numbering: Numbering) -> bool {
        self.has(wire::NAMES_ENTRIES)
            && matches!(numbering.action_named(self.action as u32), ActionKind::Other(_))
    }

    pub fn into_request(
        self,
        pid: i32,
        numbering: Numbering,
        read: &ReadVariables,
        mut options: CompileOptions,
        recent: &RecentContents,
    ) -> Result<Request, Bypass> {
        if self.has(wire::HAS_UNKNOWN_SETTING) {
            return Err(Bypass::Setting);
        }
        let mut action = Action::new(numbering.action_named(self.action as u32), &self.options);
        if self.has(wire::HAS_FLAT_OPTIONS) {
            let separator = if action.kind == ActionKind::AddDeviceLibraries { "," } else { " " };
            let words = self.options.iter().flat_map(|all| all.split_str(separator));
            action.options = words.filter(|word| !word.is_empty()).map(Text::from).collect();
        }
        action.links_device_libraries = self.has(wire::LINKS_DEVICE_LIBRARIES);
        action.block_sizes = self.block_sizes;
        action.include_dir = Some(self.include_dir).filter(|dir| !dir.is_empty());
        let target = self.isa.lossy().parse::<Target>().unwrap_or(Target::none());
        action.isa_name = Some(self.isa).filter(|it| !it.is_empty() && *it != *target.isa_name());
        let language = (self.language != 0).then(|| numbering.language_named(self.language as u32));
        let mut contents = Contents::default();
        let mut inputs = Vec::new();
        // A caller often passes on all the previous results, including the log.
        for DataObject { kind, name, bytes } in
            self.data.into_iter().filter(|data_object| !numbering::is_report(data_object.kind))
        {
            let (digest, bytes) = recent.hashed(&bytes);
            inputs.push(Input::named(
                numbering::data_kind_named(kind),
                name,
                contents.add_hashed(digest, bytes),
            ));
        }
        options.variables = offered_variables(self.variables.iter().map(|it| &**it)).into();
        let environment = read.among(&options.variables);
        let job = Job { target, language, actions: vec![action], inputs, environment };
        // A deleted directory can still be reached through a process that is in it.
        let working_dir = Some(self.working_dir).filter(|dir| dir.starts_with(b"/"));
        let working_dir = working_dir.unwrap_or_else(|| format!("/proc/{pid}/cwd").into());
        let pwd = value_in(&self.variables, "PWD");
        Ok(Request::new(job, contents, working_dir.as_path(), &options)
            .with_pwd(pwd.as_ref().map(Text::as_path)))
    }
}

#[derive(Default)]
pub struct Reply {
    /// With none, the program calls comgr itself.
    pub status: Option<u32>,
    pub for_stdout: Vec<u8>,
    pub for_stderr: Vec<u8>,
    pub warning: String,
    pub data: Vec<DataObject>,
}

pub fn send_reply(stream: &UnixStream, reply: Reply, version: u64) -> io::Result<()> {
    let Reply { status, for_stdout, for_stderr, warning, data } = reply;
    let mut out = BufWriter::new(stream);
    let put_text = |out: &mut BufWriter<_>, text: &[u8]| {
        out.write_all(&(text.len() as u64).to_le_bytes()).and_then(|()| out.write_all(text))
    };
    out.write_all(&status.map_or(wire::CALL_COMGR, u64::from).to_le_bytes())?;
    if version > OLDEST_VERSION {
        put_text(&mut out, &for_stdout)?;
    }
    put_text(&mut out, &for_stderr)?;
    put_text(&mut out, warning.as_bytes())?;
    for DataObject { kind, name, bytes } in data {
        [1, kind.into()]
            .iter()
            .try_for_each(|number: &u64| out.write_all(&number.to_le_bytes()))?;
        put_text(&mut out, &name)?;
        put_text(&mut out, &bytes)?;
    }
    out.write_all(&0_u64.to_le_bytes()).and_then(|()| out.flush())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Language;

    fn numbers(values: &[u64]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    fn text(text: &str) -> Vec<u8> {
        [numbers(&[text.len() as u64]), text.into()].concat()
    }

    /// Compiles HIP to bitcode, in the numbers of comgr 2.
    fn message(magic: u64, version: u64) -> Vec<u8> {
        [
            numbers(&[magic, version, wire::CALL, 0, 0x1000, 2, wire::HAS_FLAT_OPTIONS, 4]),
            ["amdgcn-amd-amdhsa--gfx90a", "", "/work"].map(text).concat(),
            numbers(&[1]),
            text("-O2  -DA"),
            numbers(&[0, 0, 1]),
            text("ROCM_PATH=/rocm"),
            numbers(&[1]),
            text("HOME=/home"),
            numbers(if version == 2 { &[0, 0, 1, 1] } else { &[0, 0, 1, 7, 1] }),
            ["k.hip", "source"].map(text).concat(),
            numbers(&[0]),
        ]
        .concat()
    }

    fn read(bytes: &[u8]) -> io::Result<Option<Box<Call>>> {
        let (mut sender, receiver) = UnixStream::pair()?;
        sender.write_all(bytes)?;
        drop(sender);
        Ok(match Incoming::read(&receiver)? {
            Incoming::Call(call) => Some(call),
            _ => None,
        })
    }

    #[test]
    fn a_call_of_each_version_becomes_a_job() {
        let variables = ReadVariables { all: ["ROCM_PATH".into()].into(), ..Default::default() };
        for version in OLDEST_VERSION..=wire::VERSION {
            let call = read(&message(wire::MAGIC, version)).unwrap().unwrap();
            let request = call.into_request(
                1,
                Numbering::V2,
                &variables,
                Default::default(),
                &Default::default(),
            );
            let job = request.unwrap().job;
            assert_eq!(
                job.actions,
                [Action::new(ActionKind::CompileToBitcode, &Text::words("-O2 -DA"))]
            );
            assert_eq!((job.language, job.source_name()), (Some(Language::Hip), "k.hip".into()));
            assert_eq!(job.environment, [("ROCM_PATH".into(), "/rocm".into())].into());
        }
    }

    #[test]
    fn another_version_or_a_truncated_call_is_not_read() {
        assert!(read(&message(wire::MAGIC, wire::VERSION + 1)).unwrap().is_none());
        assert!(read(&message(0x1000, wire::VERSION)).unwrap().is_none());
        let whole = message(wire::MAGIC, wire::VERSION);
        assert!((0..whole.len()).all(|length| read(&whole[..length]).is_err()));
    }
}
