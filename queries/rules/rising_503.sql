-- finds: A share of overload refusals that climbs above its own baseline, or is simply high: overall, on a host or on a
--   route. A 503 whose body says `rate_limit` does not count, and a 429 that says `backpressure` does.
-- hurts: The service is turning away work that it should have served, and every refusal invites a retry.
-- fix: See whether demand or retries rose first. Shed retries and low-value routes, and add capacity if real demand does
--   not fit.
-- wrong: Planned maintenance also answers 503. Times are rounded to 30 s, and of several places that fail at once only
--   the worst is named.
-- owner: server
-- kind: symptom
-- pages: overload
-- setting: high_share = 0.05; this share is a finding whatever the baseline
-- setting: min_rise = 0.01; how far a lower share must climb, besides tripling
-- setting: min_refusals = 30; how many refusals make a finding
-- setting: critical_share = 0.25; the share that is critical when it lasts over a minute
-- setting: critical_refusals = 500; how many refusals it also takes
-- summary: Overload refused up to {peak_percent}% of requests{place}, {requests} in all.
WITH places AS (
    SELECT preference, host, route, count(*) AS slots, percentile_cont(overloaded * 1.0 / greatest(requests, 1), 0.25) AS usual,
           unnest(array_agg([slot, requests, overloaded]) FILTER (WHERE overloaded >= 5)) AS counts
    FROM place_load
    GROUP BY preference, host, route
), raised AS (
    SELECT host, route, usual, usual >= $high_share AND slots > 60 AS chronic, counts[1] AS slot, counts[3] AS refused,
           counts[3] * 1.0 / counts[2] AS share, counts[3] * preference AS rank
    FROM places
    WHERE counts[3] >= least($high_share * counts[2],
                             greatest(3 * usual, usual + $min_rise) * counts[2] + 2 * sqrt(usual * counts[2] + 1))
), worst AS (
    -- Only the worst place of each slot is kept. Places that fail for over half an hour compete only with each other,
    -- or one of them would hide every new rise.
    SELECT *, slot - lag(slot) OVER (PARTITION BY chronic ORDER BY slot, rank DESC, host, route) AS step FROM raised
), runs AS (
    SELECT *, run_of(slot, 3) OVER (PARTITION BY chronic ORDER BY slot) AS run
    FROM worst
    WHERE step IS DISTINCT FROM 0
), found AS (
    SELECT min(slot) AS since, max(slot) + 1 AS until, sum(refused) AS requests, max(struct(rank, host, route, usual, share)) AS peak
    FROM runs
    GROUP BY chronic, run
    HAVING sum(refused) >= $min_refusals
)
SELECT CASE WHEN peak.c4 >= $critical_share AND until - since > 2 AND requests >= $critical_refusals THEN 'critical' ELSE 'warning' END AS severity,
       to_timestamp_micros(since * 30000000) AS began, to_timestamp_micros(until * 30000000) AS ended,
       peak.c1 AS host, nullif(peak.c2, '') AS route, requests,
       ' on ' || nullif(concat_ws(' at ', nullif(peak.c2, ''), peak.c1), '') AS place,
       round(100 * peak.c4, 1) AS peak_percent, round(100 * peak.c3, 1) AS usual_percent
FROM found
