-- about: The clients that send the most retries, and how much of all load those are.
SELECT client, user_agent, requests, CAST(round(retries) AS BIGINT) AS retries, amplification, throttled, overloaded,
       round(100 * retries / (SELECT sum(requests) FROM timeline), 1) AS percent_of_load
FROM clients
WHERE retries >= 0.5
ORDER BY retries DESC, client
LIMIT 25
