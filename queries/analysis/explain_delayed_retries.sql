-- about: How many of a client's retries were delayed enough to be part of a wave.
SELECT count(*) AS delayed
FROM attempts
WHERE client = $client AND confident AND NOT whole_seconds AND gap >= 1
