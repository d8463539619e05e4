-- finds: A share of rate-limit refusals that climbs well above its own baseline: overall, on a host or on a route. A 503
--   whose body says `rate_limit` counts, and a 429 that says `backpressure` does not.
-- hurts: Clients are losing work that they used to get done, and their retries add load.
-- fix: Find who is refused with the `top_retrying_clients` and `limited_operations` reports. Ask them to pace
--   themselves, or raise their quota. If many are refused at once, check whether a limit was changed.
-- wrong: A scheduled job may meet its limit by design. A log that begins after the rise has no baseline. Times are
--   rounded to 30 s, and of several places that rise at once only the worst is named.
-- owner: client
-- kind: symptom
-- setting: min_rise = 0.1; how far the share must climb, besides doubling
-- setting: min_refusals = 30; how many refusals make a finding
-- summary: Rate limits refused up to {peak_percent}% of requests{place}, against a usual {usual_percent}%.
WITH places AS (
    SELECT preference, host, route, min(slot) AS first_slot,
           -- The usual share is the lower quartile. With under eight slots that may lie inside the rise, so the least is used.
           CASE WHEN count(*) < 8 THEN min(throttled * 1.0 / greatest(requests, 1))
                ELSE percentile_cont(throttled * 1.0 / greatest(requests, 1), 0.25) END AS usual,
           unnest(array_agg([slot, requests, throttled]) FILTER (WHERE throttled >= 5)) AS counts
    FROM place_load
    GROUP BY preference, host, route
), raised AS (
    SELECT host, route, usual, counts[1] AS slot, counts[1] - first_slot AS history, counts[3] AS refused,
           counts[3] * 1.0 / counts[2] AS share, counts[3] * preference AS rank
    FROM places
    WHERE counts[3] >= (usual + greatest($min_rise, least(usual, 0.25))) * counts[2] + 2 * sqrt(usual * counts[2] + 1)
), worst AS (
    SELECT *, slot - lag(slot) OVER (ORDER BY slot, rank DESC, host, route) AS step FROM raised
), runs AS (
    SELECT *, run_of(slot, 3) OVER (ORDER BY slot) AS run FROM worst WHERE step IS DISTINCT FROM 0
), found AS (
    SELECT min(slot) AS since, max(slot) + 1 AS until, sum(refused) AS requests, max(struct(rank, host, route, usual, share)) AS peak
    FROM runs
    GROUP BY run
    -- With under two minutes of baseline, only a steep and unbroken rise can be told from a limiter's own rhythm.
    HAVING count(*) >= 2 AND sum(refused) >= $min_refusals
       AND (min(history) >= 4 OR (min(history) >= 1 AND max(share - usual) >= 0.3 AND count(*) >= 0.7 * (until - since)))
)
SELECT to_timestamp_micros(since * 30000000) AS began, to_timestamp_micros(until * 30000000) AS ended,
       peak.c1 AS host, nullif(peak.c2, '') AS route, requests,
       ' on ' || nullif(concat_ws(' at ', nullif(peak.c2, ''), peak.c1), '') AS place,
       round(100 * peak.c4, 1) AS peak_percent, round(100 * peak.c3, 1) AS usual_percent
FROM found
