-- about: One client's totals cut to a range. They lack calm stretches with few requests, which have no window.
SELECT max(user_agent) AS user_agent, bool_and(by_address) AS by_address, sum(requests) AS requests,
       round(sum(retries), 1) AS retries, sum(throttled + overloaded) AS refused,
       min(at) AS first, max(at) + INTERVAL '10 seconds' AS last
FROM client_load
WHERE client = $client AND at > $since - INTERVAL '10 seconds' AND at < $until
GROUP BY client
