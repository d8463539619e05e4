-- about: The totals of the clients that might be limited, those with the most retries first.
SELECT client, max(user_agent) AS user_agent, bool_and(by_address) AS by_address,
       sum(requests) AS requests, sum(retries) AS retries, min(first_seen) AS first_seen, max(last_seen) AS last_seen
FROM client_totals
WHERE array_has($clients, client)
GROUP BY client
ORDER BY retries DESC, client
