-- about: A row for each incident: a retry storm, a real surge, an outage or a rise in rate limiting.
-- materialize: yes
-- setting: demand_rise = 1.3; how many times its earlier rate demand must reach to count as having risen
-- setting: headroom = 1.1; demand fits while it is within this many times the best goodput seen
-- column: host; The host; null for several, or for all together.
-- column: hosts; The hosts that it struck, in words; null for all together.
-- column: kind; retry_storm, surge (real demand rose and was refused), outage (failures with neither) or throttling.
-- column: began; Its start.
-- column: ended; The first moment after it.
-- column: seconds; Its length.
-- column: ongoing; It lasts to the end of the log.
-- column: critical; Retries surely reached the critical amplification.
-- column: first_mover; What rose first: demand, errors or retries. Null when the log begins mid-incident.
-- column: requests; All requests, retries included.
-- column: retries; The best estimate of how many are retries.
-- column: throttled; Refused by a rate limit.
-- column: overloaded; Refused for overload.
-- column: errors; Other 5xx and client aborts.
-- column: offered; Requests a second.
-- column: demand; First attempts a second.
-- column: admitted_demand; Those of them that no rate limit refuses: what the service has to fit.
-- column: goodput; Successes a second.
-- column: capacity; As configured, else the best goodput held for 15 s, which is a lower bound. Null if the log has no calm.
-- column: amplification; Requests over first attempts.
-- column: amplification_low; The low end of that estimate.
-- column: advice; shed, scale, repair, none or unknown.
-- column: may_be_down; Errors outnumber overload refusals, and under a quarter of admitted demand succeeds.

-- How it works. One trouble shows in `episodes` several times: under more than one sign, and both for its hosts and for
-- all together. `distinct_episodes` keeps one view of each. `rates` turns its sums into rates, and finds the capacity.
-- `judged` asks whether demand fits, whether it surged, and whether the backend may be dead. The last step names the kind
-- of incident and gives the advice. The verdict and the dashboard repeat that advice, and do not judge again.
--
-- The signs are 1 for retrying, 2 for failing and 3 for rate limiting, so the smaller is the graver. The scope is a host's
-- name, '*' for several hosts, or empty for all together.
WITH distinct_episodes AS (
    -- An episode is dropped if a better view covers a third of its time. A graver sign is better. For one sign, the
    -- hosts are better than all together if they account for four fifths (0.8) of the harm.
    SELECT own.*
    FROM episodes AS own LEFT ANTI JOIN episodes AS other
      ON 3 * (least(own.since + own.seconds, other.since + other.seconds) - greatest(own.since, other.since)) >= own.seconds
     AND CASE WHEN own.scope = other.scope THEN other.sign < own.sign
              -- A host that fails with under a fifth of retries is no part of a storm elsewhere that has a third.
              WHEN own.sign = 2 AND own.scope <> '' AND own.retries * 5 < own.requests AND other.retries * 3 >= other.requests THEN false
              WHEN own.scope = '' THEN other.sign <= own.sign AND CASE own.sign WHEN 1 THEN other.retries WHEN 2 THEN other.overloaded + other.errors
                  ELSE other.throttled END >= 0.8 * own.harm
              WHEN other.scope = '' THEN other.sign < own.sign OR (other.sign = own.sign AND own.harm < 0.8 * other.harm)
              WHEN other.scope = '*' THEN other.sign < own.sign END
), rates AS (
    SELECT distinct_episodes.*, (requests - retries) / seconds AS demand, succeeded * 1.0 / seconds AS goodput,
           -- Retries draw more than their share of 429s, so the share from before says more about first attempts.
           greatest(least(succeeded, requests - retries), requests - retries - greatest(
               throttled - retries, (requests - retries) * least(throttled_before, throttled * 1.0 / requests))) / seconds AS admitted_demand,
           -- How much lower demand would be at the high estimate of retries.
           (retries_high - retries) / seconds AS doubt,
           -- The square root asks for more than chance would give a small count.
           onset_demand >= greatest($demand_rise * demand_before, demand_before + sqrt(demand_before)) AND demand_before > 0 AS demand_rose,
           coalesce(own.capacity, overall.capacity) AS configured,
           -- Goodput says something about capacity only if the log has calm before or after.
           CASE WHEN demand_before IS NOT NULL OR NOT ongoing THEN nullif(best_goodput, 0) END AS seen
    FROM distinct_episodes
    LEFT JOIN capacities AS own ON own.host = scope
    -- The capacity configured for the whole service applies to a scope that carries nearly all (0.95) of its traffic.
    LEFT JOIN capacities AS overall ON overall.host IS NULL AND traffic_share >= 0.95
), judged AS (
    SELECT *, coalesce(configured, seen * $headroom) AS room,
           -- Errors rather than refusals, and next to no successes. A dead backend looks like this, and so do timeouts.
           errors > overloaded AND goodput < 0.25 * admitted_demand AS may_be_down,
           -- In a surge the service still works: it serves 0.8 of what it did before demand rose, or demand surely exceeds
           -- the capacity, and either it rose or goodput stays at 0.7 of the best seen.
           sign = 2 AND (demand_rose AND goodput >= 0.8 * demand_before * (1 - throttled_before)
                         OR admitted_demand - doubt > coalesce(configured, seen * $headroom) AND (demand_rose OR goodput >= 0.7 * seen)) AS surge
    FROM rates
)
SELECT nullif(nullif(scope, ''), '*') AS host, hosts,
       CASE WHEN sign = 1 THEN 'retry_storm' WHEN sign = 3 THEN 'throttling' WHEN surge THEN 'surge' ELSE 'outage' END AS kind,
       to_timestamp_micros(since * 1000000) AS began, to_timestamp_micros((since + seconds) * 1000000) AS ended,
       seconds, ongoing, critical,
       CASE WHEN demand_before IS NULL THEN NULL
            WHEN demand_rose OR surge THEN 'demand'
            -- Ten retries for each failure at the start are more than the failures can explain.
            WHEN sign = 1 AND onset_failures * 10 < onset_retries THEN 'retries'
            ELSE 'errors' END AS first_mover,
       requests, round(retries) AS retries, throttled, overloaded, errors,
       round(requests * 1.0 / seconds, 1) AS offered, round(demand, 1) AS demand, round(admitted_demand, 1) AS admitted_demand,
       round(goodput, 1) AS goodput, round(coalesce(configured, seen), 1) AS capacity,
       round(requests / greatest(requests - retries, 1), 2) AS amplification,
       round(requests / greatest(requests - retries_low, 1), 2) AS amplification_low,
       CASE WHEN sign = 3 THEN 'none'
            WHEN surge THEN 'scale'
            -- Shedding revives no dead backend. It is dead rather than swamped if demand is level, errors began it, and
            -- they come quickly (under 1.5 times the usual duration) or draw under three retries each (0.75 of requests).
            WHEN sign = 1 AND may_be_down AND (slowdown < 1.5 OR retries < 0.75 * requests)
                 AND onset_failures > 0 AND demand_rose IS NOT TRUE THEN 'repair'
            -- With ten successes for each failure of its own, the service carries all that the limiter lets through.
            WHEN sign = 1 AND (admitted_demand <= room OR (overloaded + errors) * 10 < succeeded) THEN 'shed'
            WHEN admitted_demand <= room THEN 'repair'
            -- Calm goodput is only a lower bound: it takes a rise in demand or a plateau to show the limit.
            WHEN admitted_demand - doubt > room AND (configured > 0 OR demand_rose OR goodput >= 0.7 * seen) THEN 'scale'
            ELSE 'unknown' END AS advice,
       may_be_down
FROM judged
