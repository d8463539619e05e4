-- about: The totals of a client that only its own telemetry names. Beside a gateway's log, no rollup counts it.
SELECT max(user_agent) AS user_agent, false AS by_address, count(*) AS requests,
       round(coalesce(sum(weight), 0), 1) AS retries,
       count(*) FILTER (WHERE outcome IN ('throttled', 'overloaded')) AS refused,
       min(started_at) AS first, max(started_at) AS last
FROM attempts
WHERE client = $client AND started_at >= $since AND started_at < $until
GROUP BY client
