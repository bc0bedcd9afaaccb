//! Streams, events and the capturing of graphs. Every stream has always finished its work.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::outputs::{handle, put};
use crate::{SUCCESS, Status, device};

const ILLEGAL_STATE: Status = 401;
/// Slower than any entry of MIOpen's find-db. So `MIOPEN_FIND_MODE=TRUST_VERIFY` searches again, and asks
/// for all that it might on a GPU. It is the same for every kernel, so that each run chooses alike.
const ELAPSED_MS: f32 = 1000.0;

/// The graph that each capturing stream, and each event recorded on one, belongs to.
fn graphs() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    static GRAPHS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
    GRAPHS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub extern "C" fn begin_capture(stream: usize) -> Status {
    begin_capture_to(stream, handle())
}

pub extern "C" fn begin_capture_to(stream: usize, graph: usize) -> Status {
    let mut graphs = graphs();
    if *graphs.entry(stream).or_insert(graph) == graph { SUCCESS } else { ILLEGAL_STATE }
}

pub extern "C" fn end_capture(stream: usize, graph: Option<&mut usize>) -> Status {
    let mut graphs = graphs();
    let Some(&ended) = graphs.get(&stream) else { return ILLEGAL_STATE };
    graphs.retain(|_, graph| *graph != ended);
    put(graph, ended)
}

pub extern "C" fn is_capturing(stream: usize, status: Option<&mut c_int>) -> Status {
    capture_info(stream, status, None)
}

pub extern "C" fn capture_info(
    stream: usize,
    status: Option<&mut c_int>,
    id: Option<&mut usize>,
) -> Status {
    capture_details(stream, status, id, None, None, None)
}

pub extern "C" fn capture_details(
    stream: usize,
    status: Option<&mut c_int>,
    id: Option<&mut usize>,
    graph: Option<&mut usize>,
    dependencies: Option<&mut usize>,
    count: Option<&mut usize>,
) -> Status {
    let found = graphs().get(&stream).copied();
    put(status, found.is_some().into())
        | put(id, found.unwrap_or(0))
        | put(graph, found.unwrap_or(0))
        | put(dependencies, 0)
        | put(count, 0)
}

pub extern "C" fn record(event: usize, stream: usize) -> Status {
    let mut graphs = graphs();
    match graphs.get(&stream).copied() {
        Some(graph) => graphs.insert(event, graph),
        None => graphs.remove(&event),
    };
    SUCCESS
}

/// A stream that waits for a captured event joins that capture.
pub extern "C" fn wait(stream: usize, event: usize) -> Status {
    let mut graphs = graphs();
    if let Some(graph) = graphs.get(&event).copied() {
        graphs.insert(stream, graph);
    }
    SUCCESS
}

pub extern "C" fn exchange_capture_mode(mode: &mut c_int) -> Status {
    thread_local!(static MODE: std::cell::Cell<c_int> = const { std::cell::Cell::new(0) });
    *mode = MODE.replace(*mode);
    SUCCESS
}

/// No launch adds a node.
pub extern "C" fn nodes(_graph: usize, _nodes: usize, count: Option<&mut usize>) -> Status {
    put(count, 0)
}

pub extern "C" fn id(stream: usize, id: Option<&mut usize>) -> Status {
    put(id, stream)
}

pub extern "C" fn device_of(_stream: usize, device: &mut c_int) -> Status {
    device::get(device)
}

pub extern "C" fn priority_range(
    least: Option<&mut c_int>,
    greatest: Option<&mut c_int>,
) -> Status {
    put(least, 1) | put(greatest, -1)
}

pub extern "C" fn call_back(
    stream: usize,
    function: extern "C" fn(usize, Status, usize),
    data: usize,
) -> Status {
    function(stream, SUCCESS, data);
    SUCCESS
}

pub extern "C" fn call_on_host(
    _stream: usize,
    function: extern "C" fn(usize),
    data: usize,
) -> Status {
    function(data);
    SUCCESS
}

pub extern "C" fn elapsed_time(milliseconds: Option<&mut f32>) -> Status {
    put(milliseconds, ELAPSED_MS)
}
