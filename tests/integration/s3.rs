//! S3 at its worst: answers that are lost, downloads that break, and objects that are replaced.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::support::{Answer, MockServer, Request, Run, Scratch, joined, json_lines, number};

const LOG: &str = "raw/access.log";

#[derive(Default)]
struct Bucket {
    objects: BTreeMap<String, Vec<u8>>,
    /// So many commits are stored, and then answered with an error.
    commits_to_deny: u32,
    /// Each download of the log breaks after this many bytes.
    breaks_after: Option<usize>,
    /// What follows a break is refused.
    refuses_the_rest: bool,
    /// Every request that is not the first of a download is refused once.
    refuses_in_turn: Option<bool>,
}

fn e_tag(bytes: &[u8]) -> String {
    format!("\"{}\"", blake3::hash(bytes))
}

impl Bucket {
    fn answer(&mut self, request: &Request) -> Answer {
        let url = url::Url::parse(&format!("http://s3{}", request.path)).unwrap();
        let key = url.path().trim_start_matches("/logs").trim_start_matches('/').to_owned();
        let prefix = url.query_pairs().find(|(name, _)| name == "prefix").map(|(_, prefix)| prefix.into_owned());
        match (request.method.as_str(), prefix) {
            ("GET", Some(prefix)) => self.list(&prefix),
            ("GET" | "HEAD", _) => self.get(&key, request),
            ("PUT", _) => self.put(key, request),
            _ => {
                let body = String::from_utf8_lossy(&request.body);
                let key = body.split_once("<Key>").and_then(|(_, rest)| rest.split('<').next()).unwrap_or(&key);
                self.objects.remove(key);
                Answer::ok(format!("<DeleteResult><Deleted><Key>{key}</Key></Deleted></DeleteResult>"))
            }
        }
    }

    fn list(&self, prefix: &str) -> Answer {
        let entry = |(key, bytes): (&String, &Vec<u8>)| {
            let details = format!("<Size>{}</Size><ETag>{}</ETag>", bytes.len(), e_tag(bytes));
            format!("<Contents><Key>{key}</Key>{details}<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>")
        };
        let entries: String = self.objects.iter().filter(|(key, _)| key.starts_with(prefix)).map(entry).collect();
        Answer::ok(format!("<ListBucketResult>{entries}</ListBucketResult>"))
    }

    fn get(&mut self, key: &str, request: &Request) -> Answer {
        let Some(bytes) = self.objects.get(key) else { return Answer::new(404, &[], "") };
        let range = request.headers.get("Range").map(|range| range["bytes=".len()..].split('-').next().unwrap());
        let from = range.map_or(0, |from| from.parse().unwrap());
        self.refuses_in_turn = self.refuses_in_turn.map(|refused| from > 0 && !refused);
        if (from > 0 && self.refuses_the_rest) || self.refuses_in_turn == Some(true) {
            return Answer::new(400, &[], "<Error><Code>ExpiredToken</Code></Error>");
        }
        let e_tag = e_tag(bytes);
        let content_range = format!("bytes {from}-{}/{}", bytes.len() - 1, bytes.len());
        let headers =
            [("ETag", &*e_tag), ("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT"), ("Content-Range", &content_range)];
        let answer = Answer::new(if range.is_some() { 206 } else { 200 }, &headers, &bytes[from..]);
        let sent = self.breaks_after.filter(|_| key == LOG).unwrap_or(usize::MAX);
        answer.cut((bytes.len() - from).saturating_sub(sent))
    }

    fn put(&mut self, key: String, request: &Request) -> Answer {
        if request.headers.get("If-None-Match").is_some() && self.objects.contains_key(&key) {
            return Answer::new(412, &[], "");
        }
        let bytes = match request.headers.get("x-amz-copy-source") {
            Some(source) => self.objects[source.trim_start_matches('/').trim_start_matches("logs/")].clone(),
            None => request.body.clone(),
        };
        let is_denied = key.contains("_commits") && self.commits_to_deny > 0;
        self.commits_to_deny -= u32::from(is_denied);
        self.objects.insert(key, bytes);
        Answer::new(if is_denied { 500 } else { 200 }, &[("ETag", "\"put\"")], "<CopyObjectResult/>")
    }
}

struct S3 {
    bucket: Arc<Mutex<Bucket>>,
    server: MockServer,
    scratch: Scratch,
}

impl S3 {
    /// Starts with a log of 400 lines, which is in the scratch folder too.
    fn start(mut bucket: Bucket) -> Self {
        let log = joined(json_lines(400));
        bucket.objects.insert(LOG.to_owned(), log.clone().into());
        let bucket = Arc::new(Mutex::new(bucket));
        let served = bucket.clone();
        let server = MockServer::start(move |request| served.lock().unwrap().answer(request));
        Self { bucket, server, scratch: Scratch::with("log", log) }
    }

    fn run(&self, args: &[&str]) -> Run {
        let endpoint = self.server.url();
        let variables = [
            ("AWS_ENDPOINT", &*endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_REGION", "us-east-1"),
        ];
        self.scratch.run_with_env(args, &variables)
    }

    fn ingest(&self) -> Run {
        self.run(&["ingest", "s3://logs/raw", "--to", "dataset"])
    }

    fn count(&self, path: &str) -> usize {
        number(&self.run(&["query", "SELECT count(*) AS n FROM requests", path, "-o", "json"]).exits(0).json()[0]["n"])
            as usize
    }
}

#[test]
fn a_commit_whose_answer_is_lost_keeps_its_data() {
    let s3 = S3::start(Bucket { commits_to_deny: 1, ..Bucket::default() });
    let stored = s3.run(&["ingest", "log", "--to", "s3://logs/dataset"]).exits(0);
    assert!(stored.stdout.starts_with("Stored 400 of 400"), "{}", stored.stdout);
    assert_eq!(s3.count("s3://logs/dataset"), 400);
}

#[test]
fn a_download_goes_on_for_as_long_as_it_makes_progress() {
    let s3 = S3::start(Bucket { breaks_after: Some(8000), refuses_in_turn: Some(false), ..Bucket::default() });
    assert_eq!(s3.count("s3://logs/raw"), 400);
}

#[test]
fn the_rest_of_a_download_that_was_cut_is_stored_by_the_next_run() {
    let s3 = S3::start(Bucket { breaks_after: Some(300), refuses_the_rest: true, ..Bucket::default() });
    s3.ingest().exits(3).complains("access.log:4");
    assert_eq!(s3.count("dataset"), 3);
    s3.bucket.lock().unwrap().breaks_after = None;
    for _ in 0..2 {
        s3.ingest().exits(0);
        assert_eq!(s3.count("dataset"), 400);
    }
}

#[test]
fn an_object_that_is_replaced_at_the_same_size_is_read_again() {
    let s3 = S3::start(Bucket::default());
    s3.ingest().exits(0);
    let later = joined(json_lines(400)).replace("1800000", "1800009");
    s3.bucket.lock().unwrap().objects.insert(LOG.to_owned(), later.into());
    s3.ingest().exits(0);
    assert_eq!(s3.count("dataset"), 800);
}
