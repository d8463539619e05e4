//! The daemon stores every line once, whatever happens to the file, the process or the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::Storm;
use crate::support::{
    BINARY, Daemon, Reply, STORM, Scratch, assert_contains, assert_matches, begin_request, fetch, gzip, has_ending,
    items, live_lines, number, text,
};

const ROUNDS: usize = 30;
const SERVE: &[&str] = &["serve", "--listen", "127.0.0.1:0", "--data-dir", "data"];
const TOTALS: &str =
    "SELECT client, count(*) AS lines, count(DISTINCT path) AS different FROM requests GROUP BY 1 ORDER BY 1";

/// The rows of [`TOTALS`] when each client has so many lines, and none is stored twice.
fn totals<'a>(counts: impl IntoIterator<Item = (&'a str, usize)>) -> Value {
    let sorted: BTreeMap<&str, usize> = counts.into_iter().collect();
    sorted.into_iter().map(|(client, count)| json!({"client": client, "lines": count, "different": count})).collect()
}

fn clients_in(rows: &Value) -> BTreeSet<&str> {
    items(rows).iter().map(|row| text(&row["client"])).collect()
}

fn stored_files(scratch: &Scratch) -> Vec<PathBuf> {
    // The daemon may delete a folder while it is being listed, so errors are passed over.
    let entries = walkdir::WalkDir::new(scratch.path("data/requests")).sort_by_file_name().into_iter().flatten();
    entries.map(walkdir::DirEntry::into_path).filter(|path| has_ending(path, "parquet")).collect()
}

#[derive(Clone, Copy, Debug)]
enum Rotation {
    Rename,
    RenameBehindSymlink,
    Compress,
    CopyTruncate,
    Delete,
}

/// A log in a folder of its own, whose lines name its way of rotating as their client.
struct RotatingLog {
    scratch: Scratch,
    rotation: Rotation,
    client: String,
    path: String,
    /// The path to give the daemon.
    followed: String,
    lines: usize,
    generation: usize,
}

impl RotatingLog {
    fn new(scratch: &Scratch, rotation: Rotation) -> Self {
        let client = format!("{rotation:?}");
        let path = format!("{client}/access.log");
        scratch.write(&path, "");
        let followed = if let Rotation::RenameBehindSymlink = rotation {
            symlink(scratch.path(&path), scratch.path("container.log")).unwrap();
            "container.log".to_owned()
        } else {
            path.clone()
        };
        Self { scratch: scratch.clone(), rotation, client, path, followed, lines: 0, generation: 0 }
    }

    fn grow(&mut self) {
        self.append_lines_to(&self.path.clone());
    }

    fn append_lines_to(&mut self, path: &str) {
        self.scratch.append(path, live_lines(self.lines..self.lines + 20, &self.client));
        self.lines += 20;
    }

    /// Rotates with lines still unread, wherever the way of rotating lets them be found, and writes some more.
    fn rotate(&mut self) {
        self.generation += 1;
        let old_name = format!("{}.{}", self.path, self.generation);
        let old = self.scratch.path(&old_name);
        let current = self.scratch.path(&self.path);
        match self.rotation {
            Rotation::Rename | Rotation::RenameBehindSymlink => {
                self.grow();
                fs::rename(&current, &old).unwrap();
                fs::write(&current, "").unwrap();
                // A gateway writes to the renamed file until it is told to reopen its log.
                self.append_lines_to(&old_name);
            }
            Rotation::Compress => {
                self.grow();
                fs::rename(&current, &old).unwrap();
                self.scratch.write(&format!("{old_name}.gz"), gzip(fs::read(&old).unwrap()));
                fs::remove_file(&old).unwrap();
            }
            Rotation::CopyTruncate => {
                self.grow();
                fs::copy(&current, &old).unwrap();
                fs::write(&current, "").unwrap();
            }
            Rotation::Delete => fs::remove_file(&current).unwrap(),
        }
        self.grow();
    }
}

#[test]
fn thirty_rotations_of_each_kind_lose_and_repeat_nothing() {
    use Rotation::{Compress, CopyTruncate, Delete, Rename, RenameBehindSymlink};
    let scratch = Scratch::new();
    let mut logs =
        [Rename, RenameBehindSymlink, Compress, CopyTruncate, Delete].map(|kind| RotatingLog::new(&scratch, kind));
    let mut daemon = Daemon::start(&scratch, &logs.each_ref().map(|log| log.followed.as_str()));
    for round in 0..=ROUNDS {
        for log in &mut logs {
            if round == 0 { log.grow() } else { log.rotate() }
        }
        daemon.until_used(logs.iter().map(|log| log.lines).sum());
    }
    daemon.stop();
    assert_eq!(scratch.query(TOTALS, &["data"]), totals(logs.iter().map(|log| (log.client.as_str(), log.lines))));
}

#[test]
fn a_rotation_while_it_is_stopped_loses_nothing() {
    let scratch = Scratch::new();
    let mut log = RotatingLog::new(&scratch, Rotation::Rename);
    log.grow();
    let mut daemon = Daemon::start(&scratch, &[&log.followed]);
    daemon.until_used(log.lines);
    daemon.stop();
    log.rotate();
    daemon.restart();
    daemon.until_rows(TOTALS, &totals([(log.client.as_str(), log.lines)]));
}

/// Pauses, and says whether the other end of the channel is still there. A test that panics drops that end too.
fn goes_on_after(milliseconds: u64, stop: &mpsc::Receiver<()>) -> bool {
    stop.recv_timeout(Duration::from_millis(milliseconds)) == Err(RecvTimeoutError::Timeout)
}

/// Writes each line in two parts, so that the daemon meets unfinished ones. Returns how many lines it wrote.
fn grow_file(scratch: &Scratch, stop: &mpsc::Receiver<()>) -> usize {
    let mut written = 0;
    while written < 60_000 && goes_on_after(5, stop) {
        let line = live_lines([written], "file");
        scratch.append("access.log", &line[..40]);
        scratch.append("access.log", &line[40..]);
        written += 1;
    }
    written
}

/// Posts batches of ten lines, each from a client of its own. Returns the clients whose batch got a 200.
fn send_batches(address: SocketAddr, round: usize, stop: &mpsc::Receiver<()>) -> Vec<String> {
    let mut acknowledged = Vec::new();
    for batch in 0..300 {
        let client = format!("batch-{round}-{batch}");
        let reply = fetch(address, "POST", "/api/v1/logs", &[], live_lines(0..10, &client).as_bytes());
        if reply.is_ok_and(|reply| reply.status == 200) {
            acknowledged.push(client);
        }
        if !goes_on_after(30, stop) {
            break;
        }
    }
    acknowledged
}

/// Kills a daemon that may still be recovering its store, and has not yet said where it listens.
fn kill_while_starting(scratch: &Scratch, lifetime: Duration) {
    let mut child = scratch.command(BINARY).args(SERVE).arg("access.log").stderr(Stdio::null()).spawn().unwrap();
    thread::sleep(lifetime);
    assert_eq!(child.try_wait().unwrap(), None, "the daemon did not start");
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn thirty_kills_lose_and_repeat_nothing() {
    let scratch = &Scratch::new();
    let mut random = StdRng::seed_from_u64(9);
    let mut acknowledged = BTreeSet::new();
    let written = thread::scope(|scope| {
        let (keep_writing, stop) = mpsc::channel();
        let writer = scope.spawn(move || grow_file(scratch, &stop));
        for round in 0..ROUNDS {
            let mut daemon = Daemon::builder(scratch).args(&["access.log"]).spawn();
            if round == 0 {
                // However slow the machine is, at least this batch has to survive the kills.
                daemon.send_logs(live_lines(0..10, "first-batch"));
                acknowledged.insert("first-batch".to_owned());
            }
            let address = daemon.address();
            let (keep_sending, stop) = mpsc::channel();
            let sender = scope.spawn(move || send_batches(address, round, &stop));
            thread::sleep(Duration::from_millis(random.random_range(0..1000)));
            // The sender is told first, since another test may take the port once the daemon is gone.
            drop(keep_sending);
            daemon.kill();
            acknowledged.extend(sender.join().unwrap());
            kill_while_starting(scratch, Duration::from_millis(random.random_range(0..150)));
        }
        drop(keep_writing);
        writer.join().unwrap()
    });

    let mut daemon = Daemon::start(scratch, &["access.log"]);
    daemon.until_rows("SELECT count(*) AS n FROM requests WHERE client = 'file'", &json!([{"n": written}]));
    daemon.stop();

    let stored = scratch.query(TOTALS, &["data"]);
    let mut batches = clients_in(&stored);
    batches.remove("file");
    for client in &acknowledged {
        assert!(batches.contains(client.as_str()), "{client} was acknowledged and then lost");
    }
    assert_eq!(stored, totals(batches.iter().map(|&client| (client, 10)).chain([("file", written)])));
}

/// Findings in a fixed order, without the samples, which name their source.
fn comparable(findings: &[Value]) -> Vec<Value> {
    let mut findings = findings.to_vec();
    for finding in &mut findings {
        finding.as_object_mut().unwrap().remove("sample");
    }
    findings.sort_by_key(|finding| ["rule", "client", "summary"].map(|key| finding[key].to_string()));
    findings
}

#[test]
fn its_findings_are_those_of_analyze() {
    let storm = Storm::starting_seconds_ago(1500);
    let log = storm.rise + &storm.fall;
    let scratch = Scratch::with("whole.log", &log);
    let report = scratch.analyze(&["whole.log"]);

    let daemon = Daemon::start(&scratch, &["access.log"]);
    let mut finished_lines = 0;
    for piece in log.as_bytes().chunks(log.len().div_ceil(7)) {
        scratch.append("access.log", piece);
        finished_lines += piece.iter().filter(|&&byte| byte == b'\n').count();
        daemon.until_used(finished_lines);
    }
    daemon.until("the whole log is judged", || daemon.report()["summary"] == report["summary"]);

    let expected = comparable(items(&report["findings"]));
    assert_eq!(comparable(&daemon.findings()), expected);
    assert_eq!(comparable(items(&scratch.analyze(&["data"])["findings"])), expected);
}

#[test]
fn spilled_tables_take_few_descriptors_and_do_not_outlive_a_kill() {
    let scratch = Scratch::new();
    let log = scratch.generate(STORM, &[]);
    scratch.write("access.log", &log);
    fs::create_dir(scratch.path("tmp")).unwrap();
    let temporary = scratch.path("tmp").canonicalize().unwrap();
    let mut daemon = Daemon::builder(&scratch)
        .args(&["access.log", "--memory-limit", "1MB"])
        .env("TMPDIR", temporary.to_str().unwrap())
        .start();
    daemon.until("the log is judged", || daemon.report()["summary"]["requests"] == log.lines().count());

    let descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().flatten();
    let open_files = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
    let spill_files = open_files.filter(|path| path.parent() == Some(&temporary)).count();
    // One file holds all the tables, and there is one more for each reading of the store that is under way.
    assert!((1..=3).contains(&spill_files), "{spill_files} spill files are open");

    daemon.kill();
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn other_users_cannot_read_a_new_store() {
    let scratch = Scratch::new();
    let _daemon = Daemon::start(&scratch, &[]);
    assert_eq!(fs::metadata(scratch.path("data")).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn only_one_daemon_can_use_a_folder() {
    let scratch = Scratch::new();
    let _daemon = Daemon::start(&scratch, &[]);
    scratch.run(SERVE).exits(2).complains("another daemon");
}

#[test]
fn a_store_that_cannot_be_written_refuses_and_recovers() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, &["access.log"]);
    daemon.send_logs(live_lines([1], "sender"));

    // A file takes the place of the folder, because permissions would not stop root.
    let commits = scratch.path("data/_commits");
    fs::rename(&commits, scratch.path("aside")).unwrap();
    fs::write(&commits, "").unwrap();
    scratch.append("access.log", live_lines([1], "file"));

    let batch = live_lines([2], "sender");
    let refused = daemon.post("/api/v1/logs", &batch).has_status(503);
    assert!(refused.headers.get("Retry-After").unwrap().parse::<u32>().unwrap() > 0);
    assert_contains(&refused.text(), r#""code":"backpressure""#);
    daemon.get("/healthz").has_status(200);
    daemon.get("/readyz").has_status(503);
    assert_contains(&daemon.problems(), "cannot write");

    fs::remove_file(&commits).unwrap();
    fs::rename(scratch.path("aside"), &commits).unwrap();
    daemon.send_logs(&batch);
    daemon.until_rows(TOTALS, &totals([("file", 1), ("sender", 2)]));
    daemon.until("it is ready again", || daemon.get("/readyz").status == 200);
}

#[test]
fn a_damaged_file_is_reported_and_survived() {
    let scratch = Scratch::new();
    let mut daemon = Daemon::start(&scratch, &[]);
    daemon.send_logs(live_lines(0..50, "lost"));
    daemon.stop();
    let [damaged] = stored_files(&scratch).try_into().unwrap();
    fs::write(&damaged, &fs::read(&damaged).unwrap()[..200]).unwrap();
    let name = damaged.file_name().unwrap().to_str().unwrap();

    daemon.restart();
    daemon.send_logs(live_lines(0..50, "kept"));
    daemon.until("the file is named", || daemon.problems().contains(name));
    daemon.until("the rest is judged", || daemon.report()["summary"]["requests"] == 50);
    assert_eq!(daemon.report()["summary"]["state"], "cannot_tell");
    scratch.run(&["analyze", "data"]).exits(3).complains(name);
}

#[test]
fn a_damaged_or_missing_commit_is_named_with_a_way_out_and_nothing_is_deleted() {
    let scratch = Scratch::new();
    let mut daemon = Daemon::start(&scratch, &[]);
    daemon.send_logs(live_lines(0..50, "shop"));
    daemon.stop();
    let stored = stored_files(&scratch);
    let commit = scratch.path("data/_commits/daemon.json");
    let whole = fs::read_to_string(&commit).unwrap();
    let altered = whole.replace(r#""rows":50"#, r#""rows":51"#);
    assert_ne!(altered, whole);

    for damaged in [Some(&whole[..40]), Some(&altered), None] {
        match damaged {
            Some(content) => fs::write(&commit, content).unwrap(),
            None => fs::remove_file(&commit).unwrap(),
        }
        assert_matches(&scratch.run(SERVE).exits(2).stderr, r"(?s)_commits/daemon\.json.*Move data aside");
        assert_eq!(stored_files(&scratch), stored);
    }
    assert_eq!(scratch.count_requests(&["data/requests"]), 50);
}

#[test]
fn the_oldest_files_go_when_the_store_is_too_large() {
    const BATCHES: usize = 14;
    let scratch = Scratch::new();
    let mut daemon = Daemon::builder(&scratch).config("[daemon]\nmax_size = '60kB'").start();
    for batch in 0..BATCHES {
        daemon.send_logs(live_lines(batch * 1000..(batch + 1) * 1000, &format!("batch-{batch}")));
    }
    daemon.until("the store fits", || number(&daemon.health()["stored_bytes"]) <= 60_000.0);
    daemon.until("the files are gone", || stored_files(&scratch).len() < BATCHES);
    daemon.stop();

    let stored = scratch.query(TOTALS, &["data"]);
    let kept = clients_in(&stored);
    assert!(kept.contains("batch-13"), "{kept:?}");
    assert!(!kept.contains("batch-0"), "{kept:?}");
}

#[test]
fn sigterm_finishes_an_upload_that_has_begun() {
    let scratch = Scratch::new();
    let mut daemon = Daemon::start(&scratch, &[]);
    let headers = [("Transfer-Encoding", "chunked"), ("Expect", "100-continue")];
    let mut upload = begin_request(daemon.address(), "POST", "/api/v1/logs", &headers).unwrap();
    // This answer proves that the daemon has taken the request up before the signal comes.
    Reply::read(&upload).unwrap().has_status(100);

    let body = live_lines(0..2000, "shop");
    let (early, late) = body.split_at(body.len() - 1000);
    write!(upload, "{:x}\r\n{early}\r\n", early.len()).unwrap();
    daemon.signal(libc::SIGTERM);
    thread::sleep(Duration::from_millis(500));
    write!(upload, "{:x}\r\n{late}\r\n0\r\n\r\n", late.len()).unwrap();

    Reply::read(&upload).unwrap().has_status(200);
    assert_eq!(daemon.wait().code(), Some(0));
    assert_eq!(scratch.analyze(&["data"])["summary"]["requests"], 2000);
}

#[test]
fn a_followed_folder_reads_every_compression_that_a_batch_run_reads() {
    let scratch = Scratch::new();
    scratch.write("logs/twice.log.gz", gzip(gzip(live_lines(0..20, "twice"))));
    // pzstd begins each file with a skippable frame: its magic, its length, and so many bytes.
    let mut framed = vec![0x50, 0x2a, 0x4d, 0x18, 4, 0, 0, 0, 0, 0, 0, 0];
    framed.extend(zstd::encode_all(live_lines(20..50, "framed").as_bytes(), 0).unwrap());
    scratch.write("logs/framed.log.zst", framed);
    assert_eq!(scratch.count_requests(&["logs"]), 50);

    let daemon = Daemon::start(&scratch, &["logs"]);
    daemon.until_rows(TOTALS, &totals([("twice", 20), ("framed", 30)]));
}
