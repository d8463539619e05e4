-- finds: A rate limit sent as 503, or overload sent as 429, going by the code in the response's body.
-- hurts: Clients and dashboards act on the status. A 503 pages the service's owner for one client's excess, and a 429
--   tells a client within its quota that the fault is its own.
-- fix: Answer 429 when one client is over its limit, and 503 when the service is out of capacity. In nginx, set
--   `limit_req_status 429`.
-- wrong: The body code may be the one that is mistaken.
-- owner: server
-- kind: service
-- needs: error_code
-- setting: min_refusals = 10; how many such refusals make a finding
-- summary: {requests} refusals for {cause}{place} were sent as {status}.
WITH mislabelled AS (
    SELECT side, host, status, slot(started_at, 600) AS slot, count(*) AS requests,
           min(started_at) AS began, max(started_at) AS ended, min(operation) AS sample
    FROM attempts
    WHERE (status = 503 AND outcome = 'throttled') OR (status = 429 AND outcome = 'overloaded')
    GROUP BY 1, 2, 3, 4
)
SELECT side, min(began) AS began, max(ended) AS ended, true AS observed, min(sample) AS sample,
       host, ' on ' || host AS place, status, CASE WHEN status = 503 THEN 'a rate limit' ELSE 'overload' END AS cause,
       sum(requests) AS requests
FROM (SELECT *, run_of(slot, 1) OVER (PARTITION BY side, host, status ORDER BY slot) AS run FROM mislabelled)
GROUP BY side, host, status, run
HAVING sum(requests) >= $min_refusals
