//! `retryscope serve` under test.

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::{Value, json};

use super::{BINARY, Reply, Scratch, comes_true, eventually, fetch, items, number, send_signal, wait_for_exit};

/// How to start a daemon. Its store is always the folder `data` of the scratch folder.
#[derive(Clone)]
pub struct DaemonBuilder {
    scratch: Scratch,
    wrapper: Vec<String>,
    args: Vec<String>,
    variables: Vec<(String, String)>,
}

impl DaemonBuilder {
    /// Adds paths to follow, or options.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    /// Writes `retryscope.toml`.
    pub fn config(self, text: impl AsRef<str>) -> Self {
        self.scratch.write("retryscope.toml", text.as_ref());
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Starts the daemon through a command that replaces itself with its arguments, such as `prlimit --nofile=64`.
    pub fn wrapper(mut self, words: &[&str]) -> Self {
        self.wrapper = words.iter().map(|&word| word.to_owned()).collect();
        self
    }

    /// Returns once the daemon has judged its store.
    pub fn start(self) -> Daemon {
        let daemon = self.spawn();
        daemon.until("the daemon is ready", || daemon.get("/readyz").status == 200);
        daemon
    }

    /// Returns as soon as the daemon listens, when it may not be ready.
    pub fn spawn(self) -> Daemon {
        let mut words = self.wrapper.iter().map(String::as_str).chain([BINARY, "serve"]);
        let mut command = self.scratch.command(words.next().unwrap());
        command.args(words).args(&self.args).args(["--listen", "127.0.0.1:0", "--data-dir", "data"]);
        command.envs(self.variables.clone());

        let process = Process::spawn(command);
        process.until("the daemon listens", || announced_address(&process.output()).is_some());
        let address = announced_address(&process.output()).unwrap();
        Daemon { process, address, builder: self }
    }
}

fn announced_address(output: &str) -> Option<SocketAddr> {
    let (_, rest) = output.split_once("The dashboard is at http://")?;
    rest.split_whitespace().next()?.parse().ok()
}

/// A running daemon, which is killed when it is dropped.
pub struct Daemon {
    process: Process,
    address: SocketAddr,
    builder: DaemonBuilder,
}

/// The life of the process.
impl Daemon {
    pub fn builder(scratch: &Scratch) -> DaemonBuilder {
        DaemonBuilder { scratch: scratch.clone(), wrapper: Vec::new(), args: Vec::new(), variables: Vec::new() }
    }

    pub fn start(scratch: &Scratch, args: &[&str]) -> Self {
        Self::builder(scratch).args(args).start()
    }

    /// Starts the daemon again, on a new port. If it is still running it is stopped first.
    pub fn restart(&mut self) {
        if self.process.exit_status().is_none() {
            self.stop();
        }
        *self = self.builder.clone().start();
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(libc::SIGTERM);
        assert_eq!(self.wait().code(), Some(0));
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(libc::SIGKILL);
        self.wait();
    }

    #[track_caller]
    pub fn sighup(&self) {
        self.signal(libc::SIGHUP);
    }

    #[track_caller]
    pub fn signal(&self, signal: libc::c_int) {
        assert_eq!(self.process.exit_status(), None, "the daemon has already exited");
        send_signal(self.pid(), signal);
    }

    /// Waits for the daemon to exit, and for the last of its output.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = wait_for_exit(self.process.child.get_mut().unwrap());
        eventually("the daemon's output ends", || self.process.reader.is_finished());
        status
    }

    pub fn pid(&self) -> u32 {
        self.process.child.lock().unwrap().id()
    }

    /// What the daemon has printed so far, on stdout and stderr.
    pub fn output(&self) -> String {
        self.process.output()
    }

    /// Calls `check` until it holds, and fails at once if the daemon exits.
    #[track_caller]
    pub fn until(&self, what: &str, check: impl FnMut() -> bool) {
        self.process.until(what, check);
    }
}

/// Plain HTTP.
impl Daemon {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Reply {
        fetch(self.address, method, path, headers, body.as_ref()).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.get_with(path, &[])
    }

    #[track_caller]
    pub fn get_with(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        self.request("GET", path, headers, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        self.post_with(path, &[], body)
    }

    #[track_caller]
    pub fn post_with(&self, path: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Reply {
        self.request("POST", path, headers, body)
    }

    #[track_caller]
    pub fn post_json(&self, path: &str, body: &Value) -> Reply {
        self.post_with(path, &[("Content-Type", "application/json")], body.to_string())
    }
}

/// The API.
impl Daemon {
    /// Posts a batch that must be accepted, and returns the count of its lines.
    #[track_caller]
    pub fn send_logs(&self, batch: impl AsRef<[u8]>) -> Value {
        self.post("/api/v1/logs", batch).json()
    }

    #[track_caller]
    pub fn health(&self) -> Value {
        self.get("/api/v1/health").json()
    }

    /// The problems that the health page lists, as one text.
    pub fn problems(&self) -> String {
        self.health()["problems"].to_string()
    }

    pub fn alerts(&self, state: &str) -> Vec<Value> {
        let answer = self.get("/api/v1/alerts").json();
        items(&answer["alerts"]).iter().filter(|alert| alert["state"] == state).cloned().collect()
    }

    /// The report, or null while there is none.
    pub fn report(&self) -> Value {
        let reply = self.get("/api/v1/report");
        if reply.status == 503 { Value::Null } else { reply.json() }
    }

    /// Every finding. There are none until the store has been judged.
    pub fn findings(&self) -> Vec<Value> {
        let reply = self.get("/api/v1/findings");
        if reply.status == 503 { Vec::new() } else { items(&reply.json()).to_vec() }
    }

    /// The rows of a query that must succeed.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Value {
        self.post_json("/api/v1/query", &json!({"sql": sql})).json()["rows"].take()
    }

    #[track_caller]
    pub fn until_used(&self, lines: usize) {
        self.until(&format!("{lines} lines are stored"), || number(&self.health()["used"]) as usize >= lines);
    }

    #[track_caller]
    pub fn until_rows(&self, sql: &str, expected: &Value) {
        if !comes_true(|| self.query(sql) == *expected) {
            assert_eq!(self.query(sql), *expected, "{sql}");
        }
    }

    /// Gives a page that must not come several evaluations in which to do so.
    pub fn let_alerts_move(&self) {
        let evaluation_seconds = self.health()["evaluation_seconds"].as_f64().unwrap_or(0.0);
        thread::sleep(Duration::from_secs_f64(3.0 + 4.0 * evaluation_seconds));
    }
}

/// A child whose output is collected, and shown if the test fails.
struct Process {
    child: Mutex<Child>,
    output: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Process {
    fn spawn(mut command: Command) -> Self {
        let (pipe, writer) = io::pipe().unwrap();
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let output = Arc::new(Mutex::new(String::new()));
        let shared_output = output.clone();
        let reader = thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n') {
                *shared_output.lock().unwrap() += &format!("{}\n", String::from_utf8_lossy(&line.unwrap()));
            }
        });
        Self { child: Mutex::new(child), output, reader }
    }

    fn output(&self) -> String {
        self.output.lock().unwrap().clone()
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    #[track_caller]
    fn until(&self, what: &str, mut check: impl FnMut() -> bool) {
        eventually(what, || {
            assert_eq!(self.exit_status(), None, "the daemon exited while the test waited until {what}");
            check()
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(child) = self.child.get_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
        if thread::panicking() {
            eprintln!("The daemon printed:\n{}", self.output());
        }
    }
}
