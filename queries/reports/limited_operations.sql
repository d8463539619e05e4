-- about: Which operations reach a rate limit, how often, and for how many clients.
WITH limited AS (
    SELECT host, method, route, count(DISTINCT client) AS clients, round(avg(retry_after), 1) AS mean_wait_asked
    FROM attempts
    -- The same side as the totals: the gateway's, when there is one.
    WHERE outcome = 'throttled' AND side = (SELECT max(side) FROM agent_load)
    GROUP BY host, method, route
), routes AS (
    SELECT host, method, route, sum(requests) AS requests, sum(throttled) AS throttled FROM route_load GROUP BY host, method, route
)
SELECT routes.host, routes.method, routes.route, requests, throttled, round(100.0 * throttled / requests, 1) AS percent_throttled,
       clients, mean_wait_asked
FROM routes JOIN limited
  ON (routes.host IS NOT DISTINCT FROM limited.host) AND (routes.method IS NOT DISTINCT FROM limited.method)
 AND (routes.route IS NOT DISTINCT FROM limited.route)
ORDER BY throttled DESC, routes.host, routes.route, routes.method
LIMIT 25
