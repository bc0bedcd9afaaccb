//! Sends one `amd_comgr_do_action` to a supervisor, and gives the program its answer.

use crate::buffer::Buffer;
use crate::channel::Channel;
use crate::comgr::{Comgr, DataObject};
use crate::sys::{self, place};
use crate::{marks, order, startup, stderr, wire};

const PATH_MAX: usize = 4096;
/// Greater than every comgr data kind.
const DATA_KINDS: usize = 64;

pub struct Call {
    pub comgr: Comgr,
    pub real: usize,
    pub action: u32,
    pub info: usize,
    pub inputs: usize,
    pub results: usize,
}

pub enum Answer {
    Status(u32),
    CallComgr,
}

impl Call {
    /// Returns `None`, with the results untouched, if this supervisor gave no answer.
    pub fn exchange(
        &self,
        channel: &mut Channel,
        unreported: u64,
        has_begun: &mut bool,
    ) -> Option<Answer> {
        let (comgr, buffer) = (&self.comgr, &mut Buffer::new());
        [unreported, self.real as u64, self.action.into()]
            .into_iter()
            .try_for_each(|it| channel.put_number(it))?;
        put_info(channel, comgr, self.info, buffer)?;
        put_block_sizes(channel, comgr, self.info, buffer)?;
        put_list(
            channel,
            startup::current_variables()?.filter_map(|entry| entry.strip_suffix(&[0])),
        )?;
        put_list(channel, startup::variables())?;
        put_data(channel, comgr, self.inputs, buffer)?;
        channel.flush()?;

        let status = loop {
            match channel.number()? {
                wire::WORKING => *has_begun = true,
                wire::WRONG_SERVER => return None,
                status => break status,
            }
        };
        stderr::print_to(1, channel.text(buffer)?);
        stderr::print(channel.text(buffer)?);
        stderr::print_once(channel.text(buffer)?);
        receive_data(channel, comgr, self.results, &|| Some(()))?;
        Some(if status == wire::CALL_COMGR {
            Answer::CallComgr
        } else {
            Answer::Status(status as u32)
        })
    }
}

/// Omits the terminating NUL, which comgr counts in the size.
fn put_string(channel: &mut Channel, bytes: &[u8]) -> Option<()> {
    channel.put_text(bytes.strip_suffix(&[0]).unwrap_or(bytes))
}

fn put_info(channel: &mut Channel, comgr: &Comgr, info: usize, buffer: &mut Buffer) -> Option<()> {
    let count = comgr.number(c"amd_comgr_action_info_get_option_list_count", &[info]);
    let logs = comgr.number(c"amd_comgr_action_info_get_logging", &[info])? != 0;
    let mut flags = marks::flags(info) | if logs { wire::LOGS } else { 0 };
    if sys::thread_name() == wire::MIOPEN_THREAD {
        flags |= wire::IS_FROM_MIOPEN;
    }
    let entry_counts = [
        c"amd_comgr_action_info_get_bundle_entry_id_count",
        c"amd_comgr_action_info_get_package_entry_id_count",
    ];
    if entry_counts.iter().any(|getter| comgr.number(getter, &[info]) > Some(0)) {
        flags |= wire::NAMES_ENTRIES;
    }
    channel.put_number(flags | if count.is_none() { wire::HAS_FLAT_OPTIONS } else { 0 })?;
    channel.put_number(comgr.number(c"amd_comgr_action_info_get_language", &[info])? as u64)?;
    for (mark, getter) in [
        (marks::HAS_ISA, c"amd_comgr_action_info_get_isa_name"),
        (marks::HAS_WORKING_DIRECTORY, c"amd_comgr_action_info_get_working_directory_path"),
    ] {
        put_string(
            channel,
            if flags & mark == 0 { b"" } else { comgr.bytes(getter, &[info], buffer)? },
        )?;
    }

    let room = buffer.reset(PATH_MAX)?;
    // SAFETY: the room has this size.
    let length = unsafe { sys::call(sys::GETCWD, [place(room), PATH_MAX]) }.unwrap_or(0);
    // A directory that has been deleted, or is outside the root, has no path.
    put_string(
        channel,
        room.get(..length).filter(|dir| dir.starts_with(b"/")).unwrap_or_default(),
    )?;

    for index in 0..count.unwrap_or(1) {
        let option = match count {
            Some(_) => {
                comgr.bytes(c"amd_comgr_action_info_get_option_list_item", &[info, index], buffer)
            }
            None => comgr.bytes(c"amd_comgr_action_info_get_options", &[info], buffer),
        };
        channel.put_number(1)?;
        put_string(channel, option?)?;
    }
    channel.put_number(0)
}

/// A comgr without the getter has no such setting.
fn put_block_sizes(
    channel: &mut Channel,
    comgr: &Comgr,
    info: usize,
    buffer: &mut Buffer,
) -> Option<()> {
    let count = comgr.number(c"amd_comgr_action_info_get_block_sizes_count", &[info]).unwrap_or(0);
    let sizes = buffer.reset(count.checked_mul(size_of::<usize>())?)?;
    if count > 0 {
        comgr.call(c"amd_comgr_action_info_get_block_sizes", &[info, count], &[place(sizes)])?;
    }
    for size in sizes.as_chunks().0 {
        channel.put_number(1)?;
        channel.put_number(u64::from_ne_bytes(*size))?;
    }
    channel.put_number(0)
}

fn put_list(channel: &mut Channel, texts: impl Iterator<Item = &'static [u8]>) -> Option<()> {
    for text in texts {
        channel.put_number(1)?;
        channel.put_text(text)?;
    }
    channel.put_number(0)
}

fn put_data(channel: &mut Channel, comgr: &Comgr, set: usize, buffer: &mut Buffer) -> Option<()> {
    for kind in 1..DATA_KINDS {
        for index in 0..comgr.number(c"amd_comgr_action_data_count", &[set, kind]).unwrap_or(0) {
            let data_object = comgr.data_object(set, kind, index)?;
            channel.put_number(1)?;
            channel.put_number(order::time_added(set, data_object.handle) as u64)?;
            channel.put_number(kind as u64)?;
            put_string(
                channel,
                comgr.bytes(c"amd_comgr_get_data_name", &[data_object.handle], buffer)?,
            )?;
            // comgr reports no size for data whose bytes were never set.
            let is_set = comgr.number(c"amd_comgr_get_data", &[data_object.handle]).is_some();
            let bytes = if is_set {
                comgr.bytes(c"amd_comgr_get_data", &[data_object.handle], buffer)?
            } else {
                b""
            };
            channel.put_text(bytes)?;
        }
    }
    channel.put_number(0)
}

/// Adds nothing to the set until the whole reply has arrived. `add_earlier` adds the preceding
/// items.
fn receive_data(
    channel: &mut Channel,
    comgr: &Comgr,
    set: usize,
    add_earlier: &dyn Fn() -> Option<()>,
) -> Option<()> {
    if channel.number()? == 0 {
        return add_earlier();
    }
    let data_object = receive_data_object(channel, comgr)?;
    receive_data(channel, comgr, set, &|| add_earlier().and_then(|()| data_object.add_to(set)))
}

fn receive_data_object<'a>(channel: &mut Channel, comgr: &'a Comgr) -> Option<DataObject<'a>> {
    let kind = channel.number()? as usize;
    comgr.new_data_object(
        kind,
        channel.text(&mut Buffer::new())?,
        channel.text(&mut Buffer::new())?,
    )
}
