-- about: The totals and the latest User-Agent of some clients, over all that was read.
SELECT client, last_value(user_agent ORDER BY last_seen) AS user_agent, bool_and(by_address) AS by_address,
       sum(requests) AS requests, round(sum(retries), 1) AS retries, sum(throttled + overloaded) AS refused
FROM client_totals
WHERE array_has($clients, client)
GROUP BY client
