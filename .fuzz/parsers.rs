#![no_main]

use std::sync::LazyLock;

static NAME: LazyLock<String> =
    LazyLock::new(|| std::env::var("PARSER").expect("scripts/fuzz sets PARSER"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| comgr_sandbox::fuzzing::parse(&NAME, bytes));
