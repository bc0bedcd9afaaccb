//! A real nginx and a real S3 server on loopback, and a proxy that slows them down.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::comgr::tool;
use super::processes::wait_for;

pub const ACCESS_KEY: &str = "test-access-key";
pub const SECRET_KEY: &str = "test-secret-key";
const WEED: &str = "seaweedfs/bin/weed";
/// SeaweedFS's master, volume server, filer and S3 gateway, each with a second port for gRPC.
const WEED_PARTS: [&str; 4] = ["s3", "filer", "master", "volume"];

/// Below the range that the kernel gives to clients, so that a server can be restarted.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let start = (std::process::id() % 40) as u16 * 500;
    let mut ports =
        std::iter::repeat_with(|| 10_000 + (start + TAKEN.fetch_add(1, Relaxed)) % 20_000);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Server {
    pub port: u16,
    /// Set for SeaweedFS. The tests reach its objects through the filer, which needs no signature.
    filer_port: Option<u16>,
    /// The directory of its objects.
    prefix: String,
    dir: TempDir,
    words: Vec<String>,
    process: Option<Child>,
}

fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None);
    config.timeout_global(Some(Duration::from_secs(10))).build().into()
}

impl Server {
    /// One of each kind.
    pub fn each() -> impl Iterator<Item = Self> {
        [(|| Self::nginx("")) as fn() -> _, Self::s3].into_iter().filter_map(|start| start())
    }

    /// `directives` are added to its `server` block. `$DIR` and `$PORT` are replaced in them.
    pub fn nginx(directives: &str) -> Option<Self> {
        let program = tool("nginx/usr/sbin/nginx")?;
        let (dir, port) = (tempfile::tempdir_in("/tmp").unwrap(), free_port());
        let root = dir.path().display().to_string();
        let directives = directives.replace("$DIR", &root).replace("$PORT", &port.to_string());
        let listen = if directives.contains("listen ") {
            String::new()
        } else {
            format!("listen 127.0.0.1:{port};")
        };
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|it| format!("{it}_temp_path {root}/{it};")).concat();
        let config = format!(
            "daemon off; master_process off; user root; pid {root}/pid; events {{ worker_connections 2048; }}
             http {{ access_log {root}/access.log; {temporary}
               server {{ {listen} root {root}/objects; dav_methods PUT; create_full_put_path on; {directives} }} }}"
        );
        fs::write(dir.path().join("nginx.conf"), config).unwrap();
        let words = format!("{} -e {root}/error.log -c {root}/nginx.conf", program.display());
        Some(Self::started(port, None, dir, &words))
    }

    /// SeaweedFS takes a quarter of a minute to start, so the tests share one, each with its own prefix.
    pub fn s3() -> Option<Self> {
        static PORTS: OnceLock<(u16, Option<u16>)> = OnceLock::new();
        tool(WEED)?;
        let (port, filer_port) = *PORTS.get_or_init(|| {
            let (sender, ports) = mpsc::channel();
            // The server dies with this thread.
            std::thread::spawn(move || {
                let server = Self::own_s3().unwrap();
                sender.send((server.port, server.filer_port)).unwrap();
                std::thread::sleep(Duration::MAX);
            });
            ports.recv().unwrap()
        });
        let dir = tempfile::tempdir().unwrap();
        let prefix = format!("kernels{}", dir.path().file_name().unwrap().display());
        Some(Self { port, filer_port, prefix, dir, words: Vec::new(), process: None })
    }

    /// One that a test may stop.
    pub fn own_s3() -> Option<Self> {
        let program = tool(WEED)?;
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let root = dir.path().display();
        let credentials = [json!({ "accessKey": ACCESS_KEY, "secretKey": SECRET_KEY })];
        let identity = json!({ "name": "team", "credentials": credentials, "actions": ["Read", "Write", "List"] });
        fs::write(dir.path().join("s3.json"), json!({ "identities": [identity] }).to_string())
            .unwrap();
        let ports = WEED_PARTS.map(|_| free_port());
        let mut words = format!(
            "{} -logtostderr server -ip=127.0.0.1 -dir={root} -s3 -s3.config={root}/s3.json -s3.port.iceberg=0 \
             -s3.localSocket=s3.sock -filer.localSocket=filer.sock -master.peers=none -master.telemetry=false \
             -master.volumeSizeLimitMB=256 -volume.max=64 -volume.minFreeSpace=0",
            program.display()
        );
        for (part, port) in WEED_PARTS.iter().zip(ports) {
            words += &format!(" -{part}.port={port} -{part}.port.grpc={}", free_port());
        }
        Some(Self::started(ports[0], Some(ports[1]), dir, &words))
    }

    fn started(port: u16, filer_port: Option<u16>, dir: TempDir, words: &str) -> Self {
        let words = words.split_whitespace().map(String::from).collect();
        let mut server =
            Self { port, filer_port, prefix: "kernels".into(), dir, words, process: None };
        server.start();
        server
    }

    pub fn start(&mut self) {
        let log = fs::File::create(self.dir.path().join("stderr")).unwrap();
        let mut command = Command::new("/usr/bin/setpriv");
        command
            .args(["--pdeathsig", "KILL"])
            .args(&self.words)
            .env_clear()
            .current_dir(self.dir.path());
        self.process = Some(command.stdout(Stdio::null()).stderr(log).spawn().unwrap());
        wait_for("the server", || TcpStream::connect(("127.0.0.1", self.port)).ok());
        if let Some(port) = self.filer_port {
            // This makes the bucket. The first write may succeed before the server has warmed up.
            let url = format!("http://127.0.0.1:{port}/buckets/team/first");
            for _ in 0..3 {
                wait_for("the bucket", || agent().put(&url).send(&[0; 4096][..]).ok());
            }
        }
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = (process.kill(), process.wait());
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn url(&self) -> String {
        self.url_at(self.port)
    }

    /// For a proxy's port.
    pub fn url_at(&self, port: u16) -> String {
        match self.filer_port {
            Some(_) => format!("s3://team/{}?endpoint=http://127.0.0.1:{port}", self.prefix),
            None => format!("http://127.0.0.1:{port}/kernels"),
        }
    }

    /// Makes it the command's remote.
    pub fn serve<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("COMGR_SANDBOX_REMOTE", self.url()).env("COMGR_TOOLCHAINS_NETWORK", "1").envs([
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ])
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join("objects/kernels").join(name)
    }

    fn filer_url(&self, name: &str) -> Option<String> {
        Some(format!("http://127.0.0.1:{}/buckets/team/{}/{name}", self.filer_port?, self.prefix))
    }

    pub fn names(&self) -> Vec<String> {
        let Some(url) = self.filer_url("?limit=100000") else {
            let entries = fs::read_dir(self.file("")).into_iter().flatten();
            return entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        };
        let listing = agent().get(url).header("Accept", "application/json").call();
        let listing = listing
            .map(|it| serde_json::from_reader::<_, Value>(it.into_body().into_reader()).unwrap());
        let entries =
            listing.unwrap_or_default()["Entries"].as_array().cloned().unwrap_or_default();
        entries
            .iter()
            .map(|it| it["FullPath"].as_str().unwrap().rsplit('/').next().unwrap().into())
            .collect()
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        match self.filer_url(name) {
            Some(url) => agent().get(url).call().ok()?.into_body().read_to_vec().ok(),
            None => fs::read(self.file(name)).ok(),
        }
    }

    pub fn objects(&self) -> BTreeMap<String, Vec<u8>> {
        self.names().into_iter().map(|name| (name.clone(), self.read(&name).unwrap())).collect()
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        match self.filer_url(name) {
            Some(url) => _ = wait_for("a write", || agent().put(&url).send(bytes).ok()),
            None => fs::write(self.file(name), bytes).unwrap(),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Passes connections on to a server, and holds each request back.
pub struct Proxy {
    pub port: u16,
    requests: Arc<AtomicU64>,
}

impl Proxy {
    pub fn to(server: &Server, delay: Duration) -> Self {
        let (port, target) = (free_port(), server.port);
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let requests = Arc::new(AtomicU64::new(0));
        let counted = requests.clone();
        let forward = move |mut from: TcpStream, mut to: TcpStream| {
            let mut buffer = vec![0; 64 << 10];
            let _ = to.set_nodelay(true);
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                if buffer.starts_with(b"GET /") || buffer.starts_with(b"PUT /") {
                    counted.fetch_add(1, Relaxed);
                    std::thread::sleep(delay);
                }
                if to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Write);
        };
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                for (from, to) in
                    [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)]
                {
                    let forward = forward.clone();
                    std::thread::spawn(move || forward(from, to));
                }
            }
        });
        Self { port, requests }
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }
}
