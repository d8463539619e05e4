-- about: One client's timeline, in steps of `$step` microseconds.
SELECT to_timestamp_micros(CAST(at AS BIGINT) / $step * $step) AS at, sum(requests) AS requests,
       round(sum(retries), 1) AS retries,
       sum(succeeded) AS succeeded, sum(status_429) AS status_429, sum(status_503) AS status_503
FROM client_load
WHERE client = $client AND at > $since - INTERVAL '10 seconds' AND at < $until
GROUP BY 1
ORDER BY 1
