//! Servers on loopback for the binary to call.

use std::collections::VecDeque;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use super::{PATIENCE, Request, eventually, text};

/// The bytes that a [`MockServer`] writes before it closes the connection.
pub struct Answer(Vec<u8>);

impl Answer {
    pub fn new(status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Self {
        let body = body.as_ref();
        let mut head = format!("HTTP/1.1 {status} Mock\r\nConnection: close\r\n");
        // The answer to a HEAD request states a length of its own, since it has no body to measure.
        if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("Content-Length")) {
            head += &format!("Content-Length: {}\r\n", body.len());
        }
        for (name, value) in headers {
            head += &format!("{name}: {value}\r\n");
        }
        Self::raw([head.as_bytes(), b"\r\n", body].concat())
    }

    pub fn ok(body: impl AsRef<[u8]>) -> Self {
        Self::new(200, &[], body)
    }

    /// Any bytes at all, which need not be HTTP.
    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }

    /// The same answer without its last bytes, as if the connection had broken.
    pub fn cut(mut self, missing_bytes: usize) -> Self {
        self.0.truncate(self.0.len() - missing_bytes);
        self
    }
}

/// An HTTP server that gives each request a thread, and listens until it is dropped.
pub struct MockServer {
    address: SocketAddr,
    is_stopped: Arc<AtomicBool>,
}

impl MockServer {
    pub fn start(answer: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), is_stopped: Arc::default() };
        let is_stopped = server.is_stopped.clone();
        let answer = Arc::new(answer);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                if is_stopped.load(Ordering::SeqCst) {
                    break;
                }
                let answer = answer.clone();
                // An error here means that the caller has gone, as a killed daemon does, so it is ignored.
                thread::spawn(move || {
                    stream.set_read_timeout(Some(PATIENCE))?;
                    let request = Request::read(&stream)?;
                    stream.write_all(&answer(&request).0)
                });
            }
        });
        server
    }

    /// The URL of the server, with no slash at its end.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        // The listening thread sees the flag only when a connection wakes it.
        let _ = TcpStream::connect(self.address);
    }
}

/// A webhook that keeps the messages that it accepts.
pub struct Receiver {
    server: MockServer,
    inbox: Arc<Mutex<Inbox>>,
}

struct Inbox {
    refusals: VecDeque<u16>,
    accepted: Vec<Request>,
}

impl Receiver {
    /// A part of every receiver's URL. Such a URL is a credential, so the binary must never show it.
    pub const SECRET: &str = "s3cr3t";

    pub fn new() -> Self {
        Self::refusing(&[])
    }

    /// A receiver that answers with each of these statuses before it accepts anything.
    pub fn refusing(statuses: &[u16]) -> Self {
        let inbox = Arc::new(Mutex::new(Inbox { refusals: statuses.iter().copied().collect(), accepted: Vec::new() }));
        let shared_inbox = inbox.clone();
        let server = MockServer::start(move |request| {
            let mut inbox = shared_inbox.lock().unwrap();
            if let Some(status) = inbox.refusals.pop_front() {
                return Answer::new(status, &[("Retry-After", "1")], "no");
            }
            inbox.accepted.push(request.clone());
            Answer::ok("ok")
        });
        Self { server, inbox }
    }

    pub fn stop_refusing(&self) {
        self.inbox.lock().unwrap().refusals.clear();
    }

    /// The table of `retryscope.toml` that sends this kind of message here.
    pub fn notifier(&self, kind: &str) -> String {
        format!("[[notifiers]]\nkind = '{kind}'\nurl = '{}/hook/{}-path'\n", self.server.url(), Self::SECRET)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.inbox.lock().unwrap().accepted.clone()
    }

    pub fn messages(&self) -> Vec<Value> {
        self.requests().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
    }

    /// The status and the name of the alert in each `webhook` message, such as `firing retry_storm`.
    pub fn pages(&self) -> Vec<String> {
        let page =
            |message: &Value| format!("{} {}", text(&message["status"]), text(&message["commonLabels"]["alertname"]));
        self.messages().iter().map(page).collect()
    }

    #[track_caller]
    pub fn until_messages(&self, count: usize) {
        eventually(&format!("{count} messages arrive"), || self.requests().len() >= count);
    }
}
