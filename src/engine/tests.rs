//! Cancellation and the engine pool, with the real comgr.

use std::fs;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use bstr::ByteSlice;

use super::{CompileOptions, Engine, EnginePool, Error, Finished, Request};
use crate::job::{DataKind, Input, Outcome, Product, Target};
use crate::recipe::Pipeline;
use crate::sandbox;
use crate::store::Store;
use crate::test_toolchains::Comgr;
use crate::util::parallel::Semaphore;
use crate::util::{CancelToken, Contents, Text};

const ENDLESS: &str = "constexpr int spin() { for (;;) {} return 1; }\nstatic_assert(spin());";

/// With a cancel token of its own.
fn request(engine: &Engine, source: &str) -> Request {
    let mut contents = Contents::default();
    let inputs = vec![Input::named(DataKind::Source, "k.hip", contents.add(source.as_bytes()))];
    let options = Text::words("-nogpuinc -std=c++20 -fconstexpr-steps=2147483647");
    let comgr = engine.toolchain().compiler.comgr;
    let job = Pipeline::Hip.job(comgr, &Target::fallback(), &options, inputs, &Default::default());
    let job = job.stopping_at(Product::Ir).unwrap();
    let mut options = CompileOptions::default();
    options.limits.time = Duration::from_secs(120);
    Request::new(job, contents, "/", &options)
}

fn kernel(value: &str) -> String {
    format!("__attribute__((global)) void k(int *out) {{ *out = {value}; }}")
}

fn is_cancelled(result: Result<Finished, Error>) -> bool {
    matches!(result, Err(Error::Sandbox(sandbox::Error::Cancelled)))
}

#[test]
fn cancelling_one_job_leaves_the_others_to_finish() {
    let Some(comgr) = Comgr::V2_4.installed() else { return };
    let dir = tempfile::tempdir().unwrap();
    // With one worker, every other job waits for the endless one.
    let semaphore = Arc::new(Semaphore::new(NonZeroUsize::MIN));
    let store = Arc::new(Store::open(dir.path(), Default::default()).unwrap());
    let engine = Engine::new(&store, &comgr.library()).unwrap().limited_by(semaphore.clone());
    let [endless, mut same_key] = [(); 2].map(|()| request(&engine, ENDLESS));
    let [mut queued, first, second] = ["1", "2", "3"].map(|value| request(&engine, &kernel(value)));
    for request in [&mut same_key, &mut queued] {
        // Only a wait asks this often.
        let asked = AtomicU32::new(0);
        request.options.cancel = CancelToken::when(move || asked.fetch_add(1, Relaxed) >= 3);
    }
    std::thread::scope(|scope| {
        let engine = &engine;
        let start = |request| scope.spawn(move || engine.compile(request));
        let running = start(&endless);
        let no_wait = CancelToken::default();
        no_wait.cancel();
        while semaphore.acquire(&no_wait).is_some() {
            std::thread::sleep(Duration::from_millis(5));
        }
        let others = [&first, &second].map(start);
        for request in [&same_key, &queued] {
            assert!(is_cancelled(start(request).join().unwrap()));
        }
        endless.options.cancel.cancel();
        assert!(is_cancelled(running.join().unwrap()));
        for other in others {
            assert_eq!(other.join().unwrap().unwrap().record.outcome, Outcome::Ok);
        }
    });
    let stored = engine.store().stats().unwrap().jobs_by_outcome;
    assert_eq!(Vec::from_iter(stored), [("ok".to_owned(), 2)]);
}

#[test]
fn the_pool_follows_a_comgr_that_is_replaced_on_disk() {
    let (Some(old), Some(new)) = (Comgr::V2_4.installed(), Comgr::V2_8.installed()) else { return };
    let dir = tempfile::tempdir().unwrap();
    let lib = dir.path().join("lib");
    fs::create_dir(&lib).unwrap();
    new.link_dependencies_into(&lib);
    let library = lib.join("libamd_comgr.so");
    let install = |bytes: Vec<u8>| {
        fs::write(lib.join("new"), bytes)
            .and_then(|()| fs::rename(lib.join("new"), &library))
            .unwrap()
    };
    let store = Store::open(&dir.path().join("store"), Default::default()).unwrap();
    let pool = EnginePool::new(store.into(), NonZeroUsize::new(2).unwrap());
    // The same job each time, so that only the compiler differs.
    let mut job = None;
    let mut compile = || {
        let engine = pool.get(&library, None)?;
        let request = job.get_or_insert_with(|| {
            let request = request(&engine, &kernel("111000 + __clang_major__"));
            Request { job: request.job.front_end_only().unwrap(), ..request }
        });
        engine.compile(request).map(|finished| (finished.cached, finished.result.unwrap()))
    };

    install(b"half an upgrade".into());
    assert!(compile().is_err());
    for (comgr, value) in [(old, "111015"), (new, "111019")] {
        install(fs::read(comgr.library()).unwrap());
        for is_hit in [false, true] {
            let (cached, ir) = compile().unwrap();
            assert!(cached == is_hit && ir.contains_str(value), "{value} {cached}");
        }
    }

    assert_eq!(pool.retire_idle(Duration::from_secs(3600)), 0);
    assert_eq!(pool.retire_idle(Duration::ZERO), 1);
    let engine = pool.get(&library, None).unwrap();
    assert!(engine.compile(&request(&engine, &kernel("1"))).unwrap().result.is_some());
}
