//! What every test shares: a scratch folder to run the binary in, and logs to give it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};

use retryscope::config::Config;
use retryscope::engine::rules::ACCUSATIONS;
use retryscope::ingest::sink::Collector;
use retryscope::ingest::source::Source;
use retryscope::ingest::tally::Tally;
use retryscope::ingest::{self, Options};
use retryscope::job::Job;
use retryscope::simulate::{self, Scenario, Style, Truth};
use serde_json::Value;

/// A short scenario in which `stock-sync` retries badly and nobody else does.
pub const HAMMERING: &str = "fixtures/rules/hammering.fires.toml";
pub const STORM: &str = "fixtures/storm.toml";

pub struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let scratch = Self::new();
        scratch.write(name, content);
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Every file under a folder, in order.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path(folder)).sort_by_file_name().into_iter();
        entries.map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file()).collect()
    }

    pub fn run(&self, args: &[&str]) -> Run {
        self.run_on(args, Stdio::null())
    }

    /// Runs with a file of the folder as stdin.
    pub fn pipe(&self, name: &str, args: &[&str]) -> Run {
        self.run_on(args, File::open(self.path(name)).unwrap().into())
    }

    fn run_on(&self, args: &[&str], stdin: Stdio) -> Run {
        let mut command = Command::new(env!("CARGO_BIN_EXE_retryscope"));
        for name in ["RETRYSCOPE_CONFIG", "RETRYSCOPE_LOG", "CLICOLOR_FORCE"] {
            command.env_remove(name);
        }
        let output = command.args(args).current_dir(self.0.path()).stdin(stdin).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(!stderr.contains("panicked"), "{args:?}: {stderr}");
        Run { code: output.status.code().expect("an exit code, not a signal"), stdout, stderr }
    }

    /// The JSON report. Every line must be accounted for, and no rule may fail.
    pub fn analyze(&self, args: &[&str]) -> Value {
        let report = self.run(&[&["analyze", "--output", "json"][..], args].concat()).exits(0).json();
        let input = &report["input"];
        let skipped: f64 = input["skipped"].as_object().unwrap().values().map(number).sum();
        assert_eq!(number(&input["lines"]), number(&input["used"]) + skipped, "{input}");
        assert!(items(&report["not_judged"]).iter().all(|rule| rule["failed"] == false), "{}", report["not_judged"]);
        report
    }

    pub fn query(&self, sql: &str, args: &[&str]) -> Value {
        self.run(&[&["query", sql, "--output", "json"][..], args].concat()).exits(0).json()
    }

    pub fn count_requests(&self, args: &[&str]) -> usize {
        number(&self.query("SELECT count(*) AS n FROM requests", args)[0]["n"]) as usize
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn complains(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no `{words}` in: {}", self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

pub fn in_project(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn toml_files(folder: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(in_project(folder)).unwrap().map(|entry| entry.unwrap().path());
    let paths: BTreeSet<PathBuf> = paths.filter(|path| has_ending(path, "toml")).collect();
    assert!(!paths.is_empty(), "{folder} is empty");
    paths.into_iter().collect()
}

pub fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|found| found == ending)
}

pub fn stem(path: &Path) -> &str {
    path.file_stem().unwrap().to_str().unwrap()
}

pub fn scenario(path: impl AsRef<Path>) -> Scenario {
    Scenario::parse(&fs::read_to_string(in_project(path)).unwrap()).unwrap()
}

pub fn render(scenario: &Scenario, style: Style) -> (String, Truth) {
    let (log, truth) = simulate::render(scenario, style);
    (String::from_utf8(log).unwrap(), truth)
}

pub fn hammering_log(style: Style) -> String {
    render(&scenario(HAMMERING), style).0
}

/// JSON lines, each a request of its own, a second apart.
pub fn json_lines(count: usize) -> Vec<String> {
    let line = |index: usize| {
        let time = 1_800_000_000 + index;
        format!(r#"{{"time":{time}.25,"client_id":"shop","method":"GET","uri":"/items/{index}","status":200}}"#)
    };
    (0..count).map(line).collect()
}

pub fn joined<T: AsRef<str>>(lines: impl IntoIterator<Item = T>) -> String {
    lines.into_iter().map(|line| line.as_ref().to_owned() + "\n").collect()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn zstandard(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

pub fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

pub fn parquet_of(json_lines: &str) -> Vec<u8> {
    let (schema, _) = arrow::json::reader::infer_json_schema(json_lines.as_bytes(), None).unwrap();
    let (schema, mut bytes) = (Arc::new(schema), Vec::new());
    let mut writer = parquet::arrow::ArrowWriter::try_new(&mut bytes, schema.clone(), None).unwrap();
    for batch in arrow::json::ReaderBuilder::new(schema).build(json_lines.as_bytes()).unwrap() {
        writer.write(&batch.unwrap()).unwrap();
    }
    writer.close().unwrap();
    bytes
}

/// Parses a file's bytes in this process, which is far quicker than a run.
pub fn read(bytes: impl AsRef<[u8]>) -> Tally {
    static OPTIONS: LazyLock<Options> = LazyLock::new(|| {
        let job = Job::new(Arc::new(Config::default()), 256 << 20).unwrap();
        Options { keep_text: true, ..job.options }
    });
    let (collector, source) = (Collector::new(&OPTIONS), Source::from_bytes("log", bytes.as_ref().to_vec()));
    ingest::read_all(vec![source], &collector, &indicatif::ProgressBar::hidden());
    let tally = collector.finish().unwrap().tally;
    assert_eq!(tally.lines, tally.used + tally.skipped.values().sum::<u64>());
    tally
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[track_caller]
pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// Each finding's rule and client, which is empty for a finding about nobody.
pub fn findings(report: &Value) -> BTreeSet<(&str, &str)> {
    let found = items(&report["findings"]).iter();
    found.map(|finding| (finding["rule"].as_str().unwrap(), finding["client"].as_str().unwrap_or_default())).collect()
}

pub fn accusations(report: &Value) -> BTreeSet<(&str, &str)> {
    findings(report).into_iter().filter(|(rule, _)| ACCUSATIONS.contains(rule)).collect()
}

/// What a report concludes, less the files and lines that it points to.
pub fn conclusions(report: &Value) -> BTreeSet<String> {
    let finding = |finding: &Value| {
        ["rule", "client", "severity", "from", "to", "summary"].map(|key| finding[key].to_string()).join(" ")
    };
    let total = |key: &str| format!("{key} {}", report["summary"][key]);
    let totals = ["requests", "retries", "amplification", "amplification_range", "verdict"].map(total);
    items(&report["findings"]).iter().map(finding).chain(totals).collect()
}

/// The id of a client in a scenario. The combined format shows only its address.
pub fn client_id(scenario: &Scenario, client: &str) -> String {
    if client.parse::<std::net::IpAddr>().is_err() {
        return client.to_owned();
    }
    let (log, quoted) = (render(scenario, Style::Json).0, format!("\"{client}\""));
    let line: Value = serde_json::from_str(log.lines().find(|line| line.contains(&quoted)).unwrap()).unwrap();
    line["client_id"].as_str().unwrap_or(client).to_owned()
}

/// A complaint for each accusation of a client that the scenario does not suspect.
pub fn false_accusations(scenario: &Scenario, report: &Value) -> Vec<String> {
    let is_innocent = |client: &str| {
        let id = client_id(scenario, client);
        !scenario.expect.suspects.iter().any(|suspect| id.starts_with(suspect.as_str()))
    };
    let wrong = accusations(report).into_iter().filter(|(_, client)| is_innocent(client));
    wrong.map(|(rule, client)| format!("{rule} accuses {client}")).collect()
}

#[track_caller]
pub fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
