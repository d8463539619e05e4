-- finds: A client that keeps sending new work at full rate through its 429s. It is over its quota, though not retrying.
-- hurts: The refused work is lost, and refusing it still costs the gateway. The client never learns to slow down.
-- fix: Pace the sender to its quota with a token bucket, and pause all of its workers on a 429. If the work is
--   wanted, raise the quota.
-- wrong: Many users behind one address look like one sender. Retries whose URL changes each time look like new work.
--   A sender of brief bursts is spared, since it looks like one that pauses when refused.
-- owner: client
-- kind: excess
-- tested_by: refusals
-- needs: client
-- setting: min_refusals = 100; how many refusals of new work make a finding
-- setting: min_share = 0.3; the share of its requests that must be refused and not retried, while it is over its quota
-- setting: min_seconds = 30; for how long in all
-- setting: min_rate = 2.0; at how many requests a second
-- setting: min_spread = 0.25; the share of those seconds in which it must be refused
-- summary: Kept sending new work through {throttled} refusals, at {rate} requests a second.
WITH periods AS (
    -- A period is five minutes, which is long enough to hold both a refusal and its retry.
    SELECT client, slot(at, 300) AS slot, min(at) AS began, max(at) AS ended, count(*) * 10 AS seconds,
           sum(requests) AS requests, sum(throttled) AS throttled
    FROM client_load
    WHERE throttled >= 5 OR (retries >= 5 AND overloaded = 0)
    GROUP BY 1, 2
    HAVING sum(throttled - retries) >= $min_share * sum(requests) AND sum(retries) * 5 <= sum(requests)
), senders AS (
    SELECT client, min(began) AS began, max(ended) + INTERVAL '10 seconds' AS ended, sum(seconds) AS seconds,
           sum(requests) AS requests, sum(throttled) AS throttled
    FROM (SELECT *, run_of(slot, 1) OVER (PARTITION BY client ORDER BY slot) AS run FROM periods)
    GROUP BY client, run
    HAVING sum(throttled) >= $min_refusals AND sum(seconds) >= $min_seconds AND sum(requests) >= $min_rate * sum(seconds)
)
SELECT senders.client, began, ended, requests, throttled, round(requests * 1.0 / seconds, 1) AS rate
FROM senders JOIN attempts ON attempts.client = senders.client AND outcome = 'throttled' AND started_at BETWEEN began AND ended
GROUP BY senders.client, began, ended, requests, throttled, seconds
-- The refusals must be spread over time. A client that pauses on a 429 loses only what was in flight, all in one moment.
HAVING count(DISTINCT slot(started_at, 1)) >= $min_spread * seconds
