-- about: A line of the log that holds a client's key, since only the key's fingerprint is kept.
SELECT concat(source, ':', line) AS place
FROM attempts
WHERE client = $client
ORDER BY started_at, line
LIMIT 1
