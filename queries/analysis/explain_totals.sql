-- about: One client's totals, which may reach outside the range.
SELECT max(user_agent) AS user_agent, bool_and(by_address) AS by_address, sum(requests) AS requests,
       round(sum(retries), 1) AS retries, sum(throttled + overloaded) AS refused,
       min(first_seen) AS first, max(last_seen) AS last
FROM client_totals
WHERE client = $client AND last_seen >= $since AND first_seen < $until
GROUP BY client
