-- about: Refusals in windows of 30 s: overall, by host and by route. Each request is in a row of each kind.
-- column: preference; 1 overall, 1.25 for a host and 1.5 for a route. Ranked by this times their refusals, a host is named in
--   place of the whole when it has four fifths of them.
-- column: host; The host; null for all together.
-- column: route; The method and the route; empty for all together. A route's windows of under 5 requests are left out.
-- column: slot; The window's start, in units of 30 s since 1970.
-- column: requests; All requests, retries included.
-- column: throttled; Refused by a rate limit.
-- column: overloaded; Refused for overload.
SELECT 1.25 - 0.25 * grouping(host) AS preference, host, '' AS route, slot,
       sum(requests) AS requests, sum(throttled) AS throttled, sum(overloaded) AS overloaded
FROM (SELECT host, slot(at, 30) AS slot, requests, throttled, overloaded FROM host_load)
GROUP BY slot, ROLLUP (host)
UNION ALL
SELECT 1.5, host, concat_ws(' ', method, route), slot(at, 30), requests, throttled, overloaded
FROM route_load
WHERE requests >= 5
