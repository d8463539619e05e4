-- about: The hundred clients with the most retries and refusals in a range.
SELECT client, round(sum(retries), 1) AS retries, sum(throttled + overloaded) AS refused
FROM client_load
WHERE at > $since - INTERVAL '10 seconds' AND at < $until AND (retries > 0 OR throttled + overloaded > 0)
GROUP BY client
ORDER BY retries DESC, refused DESC, client
LIMIT 100
