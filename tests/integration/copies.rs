//! What is in the input twice counts once, and what clients really sent twice counts twice.

use rand::{Rng, SeedableRng};

use crate::support::{Hit, Scratch, Weather, accusations, as_combined, as_json, gzip, joined, traffic};

const START: u64 = 1_800_000_000;

/// A calm minute, and then an outage in which nobody retries.
fn outage() -> Vec<Hit> {
    [traffic("api", START..START + 60, Weather::Calm), traffic("api", START + 60..START + 160, Weather::Outage)]
        .concat()
}

fn folder(logs: &[String]) -> Scratch {
    let scratch = Scratch::new();
    for (index, log) in logs.iter().enumerate() {
        scratch.write(&format!("logs/{index}"), log);
    }
    scratch
}

#[test]
fn overlapping_exports_invent_no_storm() {
    let hits = outage();
    for format in [as_combined, as_json] {
        let report = folder(&[format(&hits[..700]), format(&hits[320..])]).analyze(&["logs"]);
        assert_eq!(report["summary"]["requests"], hits.len());
        assert_eq!(report["summary"]["retries"], 0);
        assert_eq!(report["input"]["skipped"]["duplicate"], 380);
        assert_eq!(accusations(&report).len(), 0);
    }
}

#[test]
fn any_overlap_of_a_storm_counts_once() {
    let mut random = rand::rngs::StdRng::seed_from_u64(13);
    let hits = [outage(), traffic("api", START + 160..START + 200, Weather::Storm(4))].concat();
    for round in 0..6 {
        let format = if round % 2 == 0 { as_combined } else { as_json };
        let first_end = random.random_range(300..900);
        let second_end = random.random_range(1000..hits.len());
        let parts = [
            &hits[..first_end],
            &hits[first_end - random.random_range(40..300)..second_end],
            &hits[second_end - random.random_range(40..300)..],
        ];
        assert_eq!(folder(&parts.map(format)).count_requests(&["logs"]), hits.len(), "round {round}");
    }
}

#[test]
fn a_copy_is_found_inside_a_file_in_reverse_and_in_a_total_outage() {
    let hits = outage();
    let backwards: Vec<Hit> = hits[200..].iter().rev().cloned().collect();
    let failures = traffic("api", START..START + 160, Weather::Storm(1));
    for logs in [
        vec![as_combined(&hits[..500]) + &as_combined(&hits[350..])],
        vec![as_combined(&hits), as_combined(&hits[100..200])],
        vec![as_combined(&hits[..400]), as_combined(&backwards)],
        vec![as_combined(&failures[..500]), as_combined(&failures[400..])],
    ] {
        assert_eq!(folder(&logs).count_requests(&["logs"]), 800);
    }
}

#[test]
fn what_clients_really_repeat_is_kept() {
    let storm = traffic("api", START..START + 100, Weather::Storm(2));
    let alternate = |first: usize| -> Vec<Hit> { storm.iter().skip(first).step_by(2).cloned().collect() };
    let other_traffic = |host: &str| {
        let own = |hit: Hit| Hit { path: format!("{}/{host}", hit.path), ..hit };
        traffic(host, START - 4..START, Weather::Calm).into_iter().map(own).collect::<Vec<_>>()
    };
    let behind_balancer = [("a", 0), ("b", 1)].map(|(host, first)| {
        let after = other_traffic(host).into_iter().map(|hit| Hit { time: hit.time + 104.0, ..hit }).collect();
        as_combined(&[other_traffic(host), alternate(first), after].concat())
    });
    let list: Vec<Hit> = traffic("api", START..START + 20, Weather::Calm);
    let list: Vec<Hit> = list.into_iter().map(|hit| Hit { time: START as f64, ..hit }).collect();
    let probes: Vec<Hit> = traffic("api", START..START + 60, Weather::Calm);
    let probes: Vec<Hit> = probes.into_iter().map(|hit| Hit { client: 9, path: "/health".into(), ..hit }).collect();
    let probed = ["a", "b"].map(|host| {
        let after = other_traffic(host).into_iter().map(|hit| Hit { time: hit.time + 104.0, ..hit }).collect();
        as_combined(&[other_traffic(host), probes.clone(), after].concat())
    });
    for logs in
        [vec![as_combined(&storm)], behind_balancer.to_vec(), vec![as_combined(&list).repeat(2)], probed.to_vec()]
    {
        assert_eq!(folder(&logs).count_requests(&["logs"]), logs.concat().lines().count());
    }
}

#[test]
fn a_dataset_takes_only_the_new_part_of_an_export() {
    let hits = outage();
    let scratch = folder(&[as_combined(&hits[..500]), as_combined(&hits[350..])]);
    scratch.run(&["ingest", "logs/0", "--to", "dataset"]).exits(0);
    assert_eq!(scratch.count_requests(&["dataset", "logs/1"]), 800);
    scratch.run(&["ingest", "logs/1", "--to", "another"]).exits(0);
    assert_eq!(scratch.count_requests(&["dataset", "another"]), 800);
    scratch.run(&["ingest", "logs/1", "--to", "dataset"]).exits(0);
    assert_eq!(scratch.count_requests(&["dataset"]), 800);
}

#[test]
fn one_traffic_in_two_formats_counts_once_or_is_refused() {
    let hits = outage();
    let scratch = folder(&[as_combined(&hits), as_json(&hits)]);
    let report = scratch.analyze(&["logs"]);
    assert_eq!([&report["summary"]["requests"], &report["summary"]["retries"]], [800, 0]);
    for log in ["logs/0", "logs/1"] {
        scratch.run(&["ingest", log, "--to", "dataset"]).exits(0);
    }
    assert_eq!(scratch.count_requests(&["dataset"]), 800);

    let overlapping = folder(&[as_combined(&hits[..250]), as_json(&hits[100..])]);
    overlapping.run(&["analyze", "logs"]).exits(2).complains("record the same requests in different formats");

    let half = |first: usize| -> Vec<Hit> { hits.iter().skip(first).step_by(2).cloned().collect() };
    assert_eq!(folder(&[as_combined(&half(0)), as_json(&half(1))]).count_requests(&["logs"]), 800);
}

fn tar(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn a_tar_archive_reads_as_the_files_that_it_holds() {
    let hits = outage();
    let table = joined(["time,uri,status", "1800000200,/a,200"]);
    let archive = tar(&[
        ("logs/a.log", as_combined(&hits[..300]).into()),
        ("logs/._a.log", b"\0\x05\x16\x07".into()),
        ("logs/b.log.gz", gzip(as_json(&hits[300..]))),
        ("c.csv", table.into()),
    ]);
    let scratch = Scratch::with("logs.tar.gz", gzip(&archive));
    let sql = "SELECT source, count(*) AS n, min(line) AS first FROM requests GROUP BY 1 ORDER BY 1";
    let expected = serde_json::json!([
        {"source": "logs.tar.gz/c.csv", "n": 1, "first": 2},
        {"source": "logs.tar.gz/logs/a.log", "n": 300, "first": 1},
        {"source": "logs.tar.gz/logs/b.log.gz", "n": 500, "first": 1},
    ]);
    assert_eq!(scratch.query(sql, &["logs.tar.gz"]), expected);
    scratch.write("cut.tar", &archive[..10_000]);
    scratch.run(&["analyze", "cut.tar"]).exits(3).complains("cut.tar/logs/a.log:").complains("cut off");
}
