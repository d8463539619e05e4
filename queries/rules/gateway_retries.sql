-- finds: A gateway whose own upstream retries multiply the load.
-- hurts: The service receives several requests for each one in the log, just when it is failing. Clients' retries
--   multiply with the gateway's.
-- fix: Allow one further try at most, under a budget: `proxy_next_upstream_tries` in nginx, `retry_budget` in Envoy,
--   `retries` in HAProxy and Kong. Do not retry a 429 or a 503 at the gateway.
-- wrong: Tries that fail to connect to a dead instance cost the healthy ones nothing.
-- owner: server
-- kind: service
-- needs: upstream
-- setting: min_amplification = 1.3; upstream tries over requests, in half a minute
-- setting: critical_amplification = 2.0; the same, for a critical finding
-- setting: min_retries = 50; how many further tries make a finding
-- summary: The gateway tried again {retries} times, which made the load{place} {amplification}x what clients sent.
WITH raised AS (
    SELECT host, slot(at, 30) AS slot, min(at) AS began, max(at) AS ended,
           sum(requests) AS requests, sum(upstream_retries) AS retries
    FROM host_load
    GROUP BY 1, 2
    HAVING sum(upstream_retries) >= greatest(5, ($min_amplification - 1) * sum(requests))
)
SELECT CASE WHEN sum(retries) >= ($critical_amplification - 1) * sum(requests) THEN 'critical' ELSE 'warning' END AS severity,
       min(began) AS began, max(ended) + INTERVAL '5 seconds' AS ended, true AS observed, host, ' on ' || host AS place,
       sum(retries) AS retries, sum(requests) AS requests, round(1 + sum(retries) * 1.0 / sum(requests), 2) AS amplification
-- Consecutive two-minute periods share a run.
FROM (SELECT *, run_of(slot / 4, 1) OVER (PARTITION BY host ORDER BY slot / 4) AS run FROM raised)
GROUP BY host, run
HAVING sum(retries) >= $min_retries
