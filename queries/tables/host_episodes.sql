-- about: Stretches of trouble of each host, and of all together. `episodes` joins those that begin and end together.
-- materialize: yes
-- column: scope; The host; empty for all together.
-- column: sign; What marks it: 1 retries, 2 overload or errors, 3 rate limiting.
-- column: since; Its start, in seconds since 1970.
-- column: seconds; Its length.
-- column: ongoing; No calm traffic follows it.
-- column: critical; Retries surely reached the critical amplification.
-- column: requests; All requests, retries included.
-- column: retries; The best estimate of how many are retries.
-- column: retries_low; The low end of that estimate.
-- column: retries_high; Its high end.
-- column: succeeded; Requests that succeeded.
-- column: throttled; Refused by a rate limit.
-- column: overloaded; Refused for overload.
-- column: errors; Other 5xx and client aborts.
-- column: demand_before; First attempts a second in the five minutes before; null if the log lacks them.
-- column: throttled_before; The share of requests that were throttled then.
-- column: onset_demand; First attempts a second around its start, at the least.
-- column: onset_retries; Retries around its start.
-- column: onset_failures; Overload and errors around its start.
-- column: slowdown; The mean duration over that of the five minutes before; null if the log lacks either.
-- column: best_goodput; The most successes a second over any quarter of a minute in the log.
-- column: traffic_share; The host's share of all requests in the log.
-- column: earliest; Seconds from its start to the first traffic that was looked at, which is at most 300 before it.
-- column: retried; A third of its requests are surely retries; null for all hosts together.
-- column: critical_for_long; The critical amplification held for as long as a storm must.

-- How it works. `load` is the traffic of each host, and of all together, in windows of 5 s. `usual` learns what is normal
-- for each. `marked` tests every window for three signs of trouble, and `troubled` has a row for each sign that a window
-- shows. `spans` joins such windows into stretches, `nearby` fetches the load in and around each stretch, and `measured`
-- sums it up. The last step keeps the stretches that are long and heavy enough. The settings are those of `episodes`.
--
-- A sign is a number, so that the graver of two is the smaller: 1 is retrying, 2 is failing and 3 is rate limiting.
WITH load AS (
    SELECT coalesce(host, '') AS scope, slot(at, 1) AS second,
           requests, retries, retries_low, retries_high, succeeded, throttled, overloaded, server_errors + aborted AS errors,
           busy_seconds
    FROM host_load
    WHERE host <> ''
    UNION ALL
    SELECT '', slot(at, 1), sum(requests), sum(retries), sum(retries_low), sum(retries_high),
           sum(succeeded), sum(throttled), sum(overloaded), sum(server_errors + aborted), sum(busy_seconds)
    FROM host_load
    GROUP BY at
), usual AS (
    -- Over periods of 15 s: the best goodput, and the lower quartile of the throttled share as its calm level.
    SELECT scope, max(succeeded) / 15.0 AS best_goodput, percentile_cont(throttled_share, 0.25) AS throttled_share,
           sum(requests) * 1.0 / max(sum(requests)) OVER () AS traffic_share
    FROM (SELECT scope, sum(requests) AS requests, sum(succeeded) AS succeeded,
                 sum(throttled) * 1.0 / greatest(sum(requests), 1) AS throttled_share
          FROM load GROUP BY scope, second / 15)
    GROUP BY scope
), marked AS (
    SELECT scope, second, best_goodput, traffic_share,
           -- The floors of 3 retries and 2 failures in a window keep a quiet host from showing a sign by chance.
           CASE WHEN retries_low >= 3 AND requests >= $episodes.storm_amplification * (requests - retries_low) THEN 1 END AS retrying,
           CASE WHEN overloaded + errors >= greatest(2, $episodes.failing_share * (requests - throttled)) THEN 2 END AS failing,
           -- The throttled share must double, but need not rise by more than 0.25, nor may it rise by less than the setting.
           CASE WHEN throttled >= greatest(2, requests * (throttled_share + greatest($episodes.throttling_rise, least(throttled_share, 0.25))))
                THEN 3 END AS limited
    FROM usual JOIN load USING (scope)
), troubled AS (
    SELECT *, run_of(second, $episodes.lull + 5) OVER (PARTITION BY scope, sign ORDER BY second) AS run
    FROM (SELECT scope, second, best_goodput, traffic_share, unnest([retrying, failing, limited]) AS sign
          FROM marked WHERE retrying = 1 OR failing = 2 OR limited = 3)
    WHERE sign > 0
), spans AS (
    -- A stretch ends 5 s after the start of its last window, and needs three windows. It gets a row for each hour that
    -- lies within five minutes (300 s) of it. The hour is a join key, so that a stretch meets only the load near it.
    SELECT scope, sign, best_goodput, traffic_share, min(second) AS since, max(second) + 5 AS until,
           unnest(range((min(second) - 300) / 3600, (max(second) + 300) / 3600 + 1)) AS hour
    FROM troubled
    GROUP BY scope, sign, run, best_goodput, traffic_share
    HAVING count(*) >= 3
), nearby AS (
    -- `age` is a window's start in seconds from the start of the stretch, and is negative before it.
    SELECT spans.scope, sign, best_goodput, traffic_share, since, until - since AS seconds, second - since AS age,
           second >= since AND second < until AS inside,
           requests, retries, retries_low, retries_high, succeeded, throttled, overloaded, errors, busy_seconds
    FROM spans JOIN load ON spans.scope = load.scope AND hour = second / 3600 AND second >= since - 300 AND second < until + 300
), measured AS (
    -- A stretch is ongoing unless the log has a window that starts 10 s or more after its end.
    SELECT scope, sign, since, seconds, best_goodput, traffic_share, min(age) AS earliest, max(age) < seconds + 10 AS ongoing,
           -- `episodes` merges only hosts that agree on this, so that one host's storm is not reported for another
           -- that merely fails at the same time.
           CASE WHEN scope <> '' THEN sum(retries_low) FILTER (WHERE inside) * 3 >= sum(requests) FILTER (WHERE inside) END AS retried,
           -- Each window lasts 5 s.
           5 * count(*) FILTER (WHERE inside AND requests >= $episodes.critical_amplification * (requests - retries_low)) >= $episodes.storm_seconds AS critical_for_long,
           sum(requests) FILTER (WHERE inside) AS requests,
           sum(retries) FILTER (WHERE inside) AS retries,
           sum(retries_low) FILTER (WHERE inside) AS retries_low,
           sum(retries_high) FILTER (WHERE inside) AS retries_high,
           sum(succeeded) FILTER (WHERE inside) AS succeeded,
           sum(throttled) FILTER (WHERE inside) AS throttled,
           sum(overloaded) FILTER (WHERE inside) AS overloaded,
           sum(errors) FILTER (WHERE inside) AS errors,
           -- The baseline stops 10 s early, since trouble builds up before it shows a sign.
           sum(requests - retries) FILTER (WHERE age < -10) / nullif(-10 - min(age), 0) AS demand_before,
           sum(throttled) FILTER (WHERE age < -10) * 1.0 / nullif(sum(requests) FILTER (WHERE age < -10), 0) AS throttled_before,
           -- The first three windows, which are 15 s.
           sum(requests - retries_high) FILTER (WHERE age BETWEEN 0 AND 10) / 15 AS onset_demand,
           sum(retries) FILTER (WHERE age BETWEEN -10 AND 5) AS onset_retries,
           sum(overloaded + errors) FILTER (WHERE age BETWEEN -10 AND 5) AS onset_failures,
           sum(busy_seconds) FILTER (WHERE inside) * sum(requests) FILTER (WHERE age < -10)
               / nullif(sum(busy_seconds) FILTER (WHERE age < -10) * sum(requests) FILTER (WHERE inside), 0) AS slowdown
    FROM nearby
    GROUP BY scope, sign, since, seconds, best_goodput, traffic_share
)
SELECT *, critical_for_long OR requests >= $episodes.critical_amplification * (requests - retries_low) AS critical
FROM measured
WHERE CASE sign
    WHEN 1 THEN seconds >= $episodes.storm_seconds AND retries_low >= $episodes.min_retry_rate * seconds
        AND requests >= $episodes.storm_amplification * (requests - retries_low)
        -- A backlog that drains, or polite clients that meet a limiter in a burst, look like a storm for a moment. So in
        -- a short storm a fifth of requests must fail, and it must be critical or have a server failure for every four 429s.
        AND (seconds >= 2 * $episodes.storm_seconds OR (succeeded <= 0.8 * requests AND (critical_for_long OR (overloaded + errors) * 4 >= throttled)))
    WHEN 2 THEN seconds >= $episodes.failing_seconds AND overloaded + errors >= greatest($episodes.min_failures, $episodes.failing_share * (requests - throttled))
    -- Rate limiting is trouble only if it has risen, which takes a minute of the log before it to show.
    ELSE seconds >= $episodes.throttling_seconds AND earliest <= -60
        AND throttled >= greatest($episodes.min_failures, requests * (throttled_before + greatest($episodes.throttling_rise, least(throttled_before, 0.25))))
END
