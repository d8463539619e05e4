use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::symlink;
use std::time::SystemTime;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use super::cursor::MAX_LINE;
use super::scan::LARGE;
use super::tracked::RETIRE_AFTER;
use super::*;

const LOG: &str = "edge.log";

struct Rig {
    folder: TempDir,
    follower: Follower,
    now: Instant,
}

impl Rig {
    fn new(patterns: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let patterns = patterns.iter().map(|pattern| format!("{}/{pattern}", folder.path().display())).collect();
        Self { folder, follower: Follower::new(patterns, Positions::default()), now: Instant::now() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let mut file = OpenOptions::new().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn contents(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn overwrite(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn restart_from(&mut self, positions: &Positions) {
        let saved = serde_json::to_string(positions).unwrap();
        self.follower = Follower::new(self.follower.patterns.clone(), serde_json::from_str(&saved).unwrap());
    }

    fn restart(&mut self) {
        self.restart_from(&self.follower.positions());
    }

    fn poll(&mut self, budget: usize) -> Vec<ReadLines> {
        self.now += SCAN_INTERVAL;
        self.follower.poll(budget, self.now)
    }

    fn read(&mut self) -> String {
        text(&self.poll(usize::MAX))
    }
}

fn text(chunks: &[ReadLines]) -> String {
    chunks.iter().map(|chunk| std::str::from_utf8(&chunk.bytes).unwrap()).collect()
}

fn lines(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{number:07} GET /orders 200\n")).collect::<Vec<_>>().concat()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// Stands for the store: it keeps lines with the positions after them, and a crash loses what was not committed.
#[derive(Default)]
struct MockStore {
    text: String,
    committed: (usize, Positions),
}

impl MockStore {
    fn run_at_random(&mut self, rig: &mut Rig, random: &mut StdRng) {
        for _ in 0..random.random_range(0..3_u32) {
            self.text += &text(&rig.poll(random.random_range(1..4000)));
            if random.random_bool(0.6) {
                self.committed = (self.text.len(), rig.follower.positions());
            }
            if random.random_bool(0.3) {
                self.text.truncate(self.committed.0);
                rig.restart_from(&self.committed.1);
            }
        }
    }
}

fn survives_thirty_rotations(pattern: &str, copytruncate: bool, seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut rig = Rig::new(&[pattern]);
    rig.append(LOG, "");
    rig.read();
    let mut ledger = MockStore { text: String::new(), committed: (0, rig.follower.positions()) };
    let mut written: u64 = 0;
    let mut next_lines = |random: &mut StdRng| {
        let from = written;
        written += random.random_range(1..250_u64);
        lines(from..written)
    };
    for rotation in 0..30 {
        let batch = next_lines(&mut random);
        let (early, late) = batch.split_at(random.random_range(0..batch.len()));
        for part in [early, late] {
            rig.append(LOG, part);
            ledger.run_at_random(&mut rig, &mut random);
        }
        for generation in (1..=rotation).rev() {
            rig.rename(&format!("{LOG}.{generation}"), &format!("{LOG}.{}", generation + 1));
        }
        if copytruncate {
            let contents = rig.contents(LOG);
            let (early, late) = contents.split_at(random.random_range(0..contents.len()));
            for part in [early, late] {
                rig.append("edge.log.1", part);
                ledger.run_at_random(&mut rig, &mut random);
            }
        } else {
            rig.rename(LOG, "edge.log.1");
            ledger.run_at_random(&mut rig, &mut random);
            rig.append("edge.log.1", next_lines(&mut random));
        }
        rig.overwrite(LOG, "");
        ledger.run_at_random(&mut rig, &mut random);
    }
    ledger.text += &rig.read();
    let read = sorted(&ledger.text);
    let expected = lines(0..written);
    assert!(read == sorted(&expected), "{pattern}, seed {seed}: read {} of {written} lines", read.len());
}

#[test]
fn rename_rotations_and_crashes_give_each_line_once() {
    for seed in 0..4 {
        survives_thirty_rotations(LOG, false, seed);
        survives_thirty_rotations("edge.log*", false, seed);
    }
}

#[test]
fn copytruncate_rotations_and_crashes_give_each_line_once() {
    for seed in 0..4 {
        survives_thirty_rotations(LOG, true, seed);
        survives_thirty_rotations("edge.log*", true, seed);
    }
}

#[test]
fn an_unfinished_line_is_held_until_its_file_is_retired() {
    let mut rig = Rig::new(&[LOG]);
    rig.append(LOG, "one\ntw");
    assert_eq!(rig.read(), "one\n");
    rig.now += RETIRE_AFTER;
    assert_eq!(rig.read(), "");
    assert_eq!(rig.follower.status()[0].bytes_behind, 2);
    rig.append(LOG, "o\nthree");
    rig.rename(LOG, "kept-aside");
    rig.restart();
    assert_eq!(rig.read(), "two\n");
    rig.now += RETIRE_AFTER;
    assert_eq!(rig.read(), "three\n");
    rig.restart();
    assert_eq!(rig.read(), "");
}

#[test]
fn generations_from_before_the_first_start_are_read_only_if_matched() {
    let mut rig = Rig::new(&[LOG]);
    rig.append("edge.log.1", lines(0..5));
    rig.append(LOG, lines(5..10));
    assert_eq!(rig.read(), lines(5..10));
    rig.rename("edge.log.1", "edge.log.2");
    rig.restart();
    assert_eq!(rig.read(), "");
}

#[test]
fn a_deleted_file_is_drained_and_then_forgotten() {
    let mut rig = Rig::new(&[LOG]);
    rig.append(LOG, lines(0..5));
    rig.read();
    rig.append(LOG, lines(5..9));
    fs::remove_file(rig.path(LOG)).unwrap();
    assert_eq!(rig.read(), lines(5..9));
    for _ in 0..3 {
        rig.now += RETIRE_AFTER;
        rig.read();
    }
    assert!(rig.follower.positions().files.is_empty());
    assert_eq!(rig.follower.status()[0].error.as_deref(), Some("no file matches"));
}

#[test]
fn a_copy_that_lacks_the_last_lines_read_is_not_read_again() {
    let mut rig = Rig::new(&["edge.log*"]);
    rig.append(LOG, lines(0..9));
    rig.read();
    rig.append("edge.log.1", lines(0..7));
    rig.overwrite(LOG, lines(9..30));
    assert_eq!(rig.read(), lines(9..30));
    rig.restart();
    assert_eq!(rig.read(), "");
}

#[test]
fn the_unread_tail_is_recovered_from_a_compressed_copy() {
    let mut rig = Rig::new(&[LOG]);
    rig.append(LOG, lines(0..300));
    rig.read();
    rig.append("edge.log.1.gz", gzip(&lines(0..400)));
    rig.overwrite(LOG, lines(400..410));
    assert_eq!(rig.read(), lines(300..410));
    assert_eq!(rig.read(), "");
}

#[test]
fn files_and_reused_inodes_that_start_alike_are_told_apart() {
    let mut rig = Rig::new(&["*.log"]);
    let alike = |numbers: Range<u64>| format!("#{}\n{}", "x".repeat(5000), lines(numbers));
    rig.append("a.log", alike(0..5));
    rig.append("b.log", alike(5..10));
    assert_eq!(sorted(&rig.read()), sorted(&(alike(0..5) + &alike(5..10))));
    rig.overwrite("a.log", alike(10..30));
    rig.restart();
    assert_eq!(rig.read(), alike(10..30));
}

#[test]
fn a_longer_rewrite_continues_where_the_old_file_ended() {
    let mut rig = Rig::new(&[LOG]);
    rig.append(LOG, lines(0..5));
    rig.read();
    rig.append(".incoming", lines(0..8));
    rig.rename(".incoming", LOG);
    assert_eq!(rig.read(), lines(5..8));
}

#[test]
fn nuls_left_by_a_truncation_are_skipped() {
    let mut rig = Rig::new(&[LOG]);
    let mut writer = File::create(rig.path(LOG)).unwrap();
    writer.write_all(lines(0..500).as_bytes()).unwrap();
    rig.read();
    writer.set_len(0).unwrap();
    writer.write_all(lines(500..503).as_bytes()).unwrap();
    let chunks = rig.poll(usize::MAX);
    assert_eq!(text(&chunks), lines(500..503));
    assert_eq!((chunks[0].first_line, &*chunks[0].head), (1, lines(500..503).as_bytes()));
}

#[test]
fn a_kubernetes_link_is_followed_once_through_its_target_rotating() {
    for patterns in [&["containers/*.log"][..], &["containers/*.log", "pods"][..]] {
        let mut rig = Rig::new(patterns);
        fs::create_dir(rig.path("containers")).unwrap();
        fs::create_dir(rig.path("pods")).unwrap();
        symlink(rig.path("pods/0.log"), rig.path("containers/edge.log")).unwrap();
        rig.append("pods/0.log", lines(0..3));
        assert_eq!(rig.read(), lines(0..3));
        for (numbers, rotated) in [(3..6, "pods/0.log.20270102-030000"), (6..9, "pods/0.log.20270102-040000")] {
            rig.append("pods/0.log", lines(numbers));
            rig.rename("pods/0.log", rotated);
        }
        rig.append("pods/0.log", lines(9..12));
        rig.restart();
        let chunks = rig.poll(usize::MAX);
        assert_eq!(text(&chunks), lines(3..12));
        assert!(chunks.iter().all(|chunk| chunk.path == rig.path("containers/edge.log")));
    }
}

#[test]
fn an_endless_line_is_cut_once() {
    let mut rig = Rig::new(&[LOG]);
    rig.append(LOG, "x".repeat(MAX_LINE + 1000));
    assert_eq!(rig.read().len(), MAX_LINE + 1);
    rig.restart();
    rig.append(LOG, "xxx\nnext\n");
    let chunks = rig.poll(usize::MAX);
    assert_eq!((text(&chunks).as_str(), chunks[0].first_line), ("next\n", 2));
}

#[test]
fn a_large_file_gives_its_tail_first_with_true_line_numbers() {
    let mut rig = Rig::new(&[LOG]);
    let count = LARGE / 20;
    rig.append(LOG, lines(0..count));
    let mut chunks = rig.poll(2 << 20);
    assert!(!chunks[0].history && chunks[0].first_line > 1 && rig.follower.has_history());
    rig.append(LOG, lines(count..count + 1));
    rig.restart();
    let next = rig.poll(1000);
    assert_eq!(text(&next[..1]), lines(count..count + 1));
    chunks.extend(next);
    chunks.extend(rig.poll(usize::MAX));
    assert!(!rig.follower.has_history());
    for chunk in &chunks {
        assert!(chunk.head.starts_with(lines(0..2).as_bytes()) && chunk.head.ends_with(b"\n"));
        assert!(chunk.bytes.starts_with(lines(chunk.first_line - 1..chunk.first_line).as_bytes()));
    }
    chunks.sort_by_key(|chunk| chunk.first_line);
    assert!(text(&chunks) == lines(0..count + 1));
}

#[test]
fn a_file_that_was_last_written_long_ago_is_history() {
    let mut rig = Rig::new(&[LOG]);
    rig.append(LOG, lines(0..5));
    File::open(rig.path(LOG)).unwrap().set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    assert!(rig.poll(usize::MAX)[0].history);
    rig.append(LOG, lines(5..6));
    let chunks = rig.poll(usize::MAX);
    assert_eq!((chunks[0].history, chunks[0].first_line), (false, 6));
}

#[test]
fn compressed_files_are_read_only_if_there_at_the_first_start() {
    let mut rig = Rig::new(&["edge.log*"]);
    rig.append("edge.log.2.gz", gzip(&lines(0..900)));
    rig.append("edge.log.3.zst", zstd::encode_all(lines(900..1800).trim_end().as_bytes(), 1).unwrap());
    let mut chunks = rig.poll(5000);
    rig.append("edge.log.1.gz", gzip(&lines(5000..5100)));
    for _ in 0..20 {
        rig.restart();
        chunks.extend(rig.poll(5000));
    }
    assert!(chunks.iter().all(|chunk| chunk.history && chunk.bytes.len() <= 5000));
    assert_eq!(sorted(&text(&chunks)), sorted(&lines(0..1800)));
    assert!(!rig.follower.has_history());
}

#[test]
fn a_damaged_archive_gives_what_it_can_and_is_reported() {
    let mut rig = Rig::new(&["*.gz"]);
    let packed = gzip(&lines(0..20_000));
    rig.append("cut.gz", &packed[..packed.len() / 2]);
    assert!(rig.read().starts_with(&lines(0..100)));
    assert!(rig.follower.status()[0].error.as_ref().unwrap().starts_with("read only in part"));
}

#[test]
fn a_log_whose_pattern_was_removed_is_left_alone() {
    let mut rig = Rig::new(&["a.log", "b.log"]);
    rig.append("a.log", lines(0..2));
    rig.append("b.log", lines(2..4));
    rig.read();
    rig.append("a.log", lines(4..6));
    rig.append("b.log", lines(6..8));
    rig.follower = Follower::new(rig.follower.patterns[..1].to_vec(), rig.follower.positions());
    assert_eq!(rig.read(), lines(4..6));
}
