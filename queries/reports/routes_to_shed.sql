-- about: The routes to shed first: those that remove the most retries for each success that is lost with them. Routes
--   with under a hundredth of all retries come last.
WITH routes AS (
    SELECT host, method, route, sum(requests) AS requests, sum(retries) AS retries, sum(succeeded) AS succeeded,
           sum(busy_seconds) AS busy_seconds, sum(sum(requests)) OVER () AS all_requests,
           sum(retries) * 100 < sum(sum(retries)) OVER () AS minor
    FROM route_load
    GROUP BY host, method, route
)
SELECT host, method, route, requests, round(100.0 * requests / all_requests, 1) AS percent_of_load, CAST(round(retries) AS BIGINT) AS retries,
       succeeded, round(retries / greatest(succeeded, 1), 2) AS retries_per_success, round(busy_seconds, 1) AS busy_seconds
FROM routes
ORDER BY minor, retries_per_success DESC, requests DESC, host, route, method
LIMIT 25
