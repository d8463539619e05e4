//! A client's part in a herd. The rule's finding names nobody when several clients make the waves.

use serde::Deserialize;
use serde_json::Map;

use crate::analysis::summary::within;
use crate::model::time::SECOND;
use crate::rules::Finding;
use crate::sql;
use crate::sql::Engine;
use crate::words::count;

/// A wave is what `synchronized_retries` takes for one by default.
pub const SQL: &str = "WITH quarters AS (SELECT CAST(started_at AS BIGINT) / 250000 AS quarter, count(*) AS retries, \
    count(*) FILTER (WHERE client = $client) AS own FROM attempts \
    WHERE side = $side AND started_at >= $since AND started_at < $until AND confident AND NOT whole_seconds AND gap >= 1 GROUP BY 1), \
    marked AS (SELECT own, retries, retries >= 10 \
    AND retries * 21 >= 6 * sum(retries) OVER (ORDER BY quarter RANGE BETWEEN 10 PRECEDING AND 10 FOLLOWING) AS is_wave FROM quarters) \
    SELECT coalesce(sum(own), 0) AS delayed, coalesce(sum(own) FILTER (WHERE is_wave), 0) AS in_waves, \
    coalesce(max(own) FILTER (WHERE is_wave AND own * 2 >= retries), 0) AS most_at_once FROM marked";

/// As for an accusation, fewer retries than this show nothing.
const FEWEST_RETRIES: u64 = 10;

#[derive(Default, Deserialize)]
struct Part {
    delayed: u64,
    in_waves: u64,
    /// Its most retries in a wave that was mainly its own.
    most_at_once: u64,
}

/// Whether the client has enough delayed retries that other clients' could show it to be part of a wave.
pub async fn may_be_in_a_herd(engine: &Engine, client: &str) -> anyhow::Result<bool> {
    const DELAYED: &str = "SELECT count(*) AS delayed, 0 AS in_waves, 0 AS most_at_once FROM attempts \
        WHERE client = $client AND confident AND NOT whole_seconds AND gap >= 1";
    let part = engine.rows::<Part>(DELAYED, &[sql::text("client", client)]).await?.pop().unwrap_or_default();
    Ok(part.delayed >= FEWEST_RETRIES)
}

/// The herd's finding restated for one client, with nothing of the others, if most of its retries are in the waves.
pub async fn part_in(engine: &Engine, herd: &Finding, client: &str) -> anyhow::Result<Option<Finding>> {
    // The margin holds what the first and the last wave are measured against.
    let mut parameters = within(&(herd.from.as_microsecond() - 3 * SECOND..herd.to.as_microsecond() + 3 * SECOND));
    parameters.push(sql::text("client", client));
    parameters.push(sql::text("side", if herd.from_client_side { "client" } else { "gateway" }));
    let Part { delayed, in_waves, most_at_once } =
        engine.rows::<Part>(SQL, &parameters).await?.pop().unwrap_or_default();
    // Some retries of a client with good jitter fall in a wave by chance.
    if in_waves < FEWEST_RETRIES || in_waves * 2 < delayed {
        return Ok(None);
    }
    let how = if most_at_once >= FEWEST_RETRIES {
        format!("It resends up to {} requests at once, as a batch job does.", count(most_at_once))
    } else {
        "It is one of a herd of clients that return at the same moment.".to_owned()
    };
    let mut evidence = Map::new();
    evidence.insert("retries".to_owned(), in_waves.into());
    evidence.insert("delayed_retries".to_owned(), delayed.into());
    Ok(Some(Finding {
        client: Some(client.to_owned()),
        summary: format!("{} of its {} delayed retries came back in waves. {how}", count(in_waves), count(delayed)),
        evidence,
        sample: Vec::new(),
        sample_operation: None,
        ..herd.clone()
    }))
}
