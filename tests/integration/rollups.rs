//! Every rollup says what `requests` says, also of a client that is large enough to be linked in parts.

use retryscope::simulate::{Scenario, Style};

use crate::support::{Scratch, render};

const TRAFFIC: &str = "seconds = 1500
[[services]]
errors = [{ share = 0.1, reply = { status = 503 } }, { share = 0.03, reply = { status = 404 } },
          { share = 0.02, reply = { status = 409 } }]
[[clients]]
name = 'whale'
rate = 20
[[clients]]
name = 'shop'
count = 40
rate = 3";

const COUNTS: &str = "sum(requests), sum(succeeded), sum(overloaded), sum(permanent_errors), round(sum(retries))";
const OF_REQUESTS: &str = "count(*), count(*) FILTER (WHERE outcome = 'success'), count(*) FILTER (WHERE outcome = 'overloaded'), \
    count(*) FILTER (WHERE outcome = 'permanent'), round(sum(weight))";

/// The rows of one query that the other lacks.
fn differences(one: &str, other: &str) -> String {
    format!("SELECT count(*) AS n FROM (({one} EXCEPT {other}) UNION ALL ({other} EXCEPT {one}))")
}

#[test]
fn rollups_agree_with_requests() {
    let (log, truth) = render(&Scenario::parse(TRAFFIC).unwrap(), Style::Json);
    let scratch = Scratch::with("log", log);
    assert_eq!(scratch.count_requests(&["log"]) as u64, truth.requests);
    let named = |counts: &str| {
        let columns = counts.split(", ").enumerate().map(|(index, count)| format!("{count} AS c{index}"));
        columns.collect::<Vec<_>>().join(", ")
    };
    let window = |seconds: u32| format!("date_bin(INTERVAL '{seconds} seconds', started_at)");
    let refused = "count(DISTINCT client) FILTER (WHERE outcome = 'overloaded')";
    let by_window =
        [("timeline", 1, "1"), ("host_load", 5, "host"), ("route_load", 30, "route"), ("agent_load", 60, "user_agent")];
    let mut checks = Vec::from(by_window.map(|(table, seconds, key)| {
        differences(
            &format!("SELECT at, {key} AS k, sum(refused_clients) AS r, {} FROM {table} GROUP BY 1, 2", named(COUNTS)),
            &format!(
                "SELECT {}, {key} AS k, {refused} AS r, {} FROM requests GROUP BY 1, 2",
                window(seconds),
                named(OF_REQUESTS)
            ),
        )
    }));
    checks.push(differences(
        &format!("SELECT client, {} FROM client_totals GROUP BY 1", named(COUNTS)),
        &format!("SELECT client, {} FROM requests GROUP BY 1", named(OF_REQUESTS)),
    ));
    checks.push(differences(
        &format!("SELECT client, at, {} FROM client_load GROUP BY 1, 2", named(COUNTS)),
        &format!(
            "SELECT * FROM (SELECT client, {}, {} FROM requests GROUP BY 1, 2 HAVING count(*) >= 50 OR sum(weight) > 0 OR bool_or(outcome = 'overloaded'))",
            window(10),
            named(OF_REQUESTS)
        ),
    ));
    for selection in [&["log"][..], &["log", "--where", "line % 3 > 0"]] {
        let sql = format!("SELECT sum(n) AS n FROM ({})", checks.join(" UNION ALL "));
        assert_eq!(scratch.query(&sql, selection)[0]["n"], 0, "{selection:?}");
    }
}
