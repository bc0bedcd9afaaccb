//! The real program against the real comgr, a module for each behaviour.

mod bad_input;
mod building;
mod concurrency;
mod confinement;
mod crashes;
mod discovery;
mod doctor;
mod headers;
mod minimize;
mod precompiled;
mod prewarm_inputs;
mod prewarm_miopen;
mod prewarm_output;
mod relocation;
mod run_clients;
mod run_crashes;
mod run_process;
mod signals;
mod stale_hits;
mod store;
mod support;
mod temps;
mod triage;
