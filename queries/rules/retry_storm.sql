-- finds: Retries that multiply the load while requests fail: 1.5x held for 30 s, and critical at 2x. The `episodes`
--   table holds these thresholds.
-- hurts: The service spends its capacity on refusing repeats, so less real work gets through, which draws more retries.
-- fix: Throttle the clients that retry most, and refuse early and cheaply with a jittered Retry-After. Then give clients
--   a retry budget or a circuit breaker.
-- wrong: Retries are inferred unless the log has an operation id, so the rule uses the low end of the estimate. It can
--   miss a storm on one shared URL in a log with whole-second stamps.
-- owner: both
-- kind: storm
-- pages: storm
-- summary: Retries made the load {amplification}x real demand for {seconds} s{place}.
SELECT CASE WHEN critical THEN 'critical' ELSE 'warning' END AS severity, began, ended,
       host, ' on ' || hosts AS place, seconds, ongoing, requests, retries, amplification, amplification_low,
       offered, demand, goodput, capacity, advice
FROM incidents
WHERE kind = 'retry_storm'
