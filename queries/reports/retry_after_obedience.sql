-- about: Who obeys Retry-After and who comes back early, the least obedient first. The log must show the wait.
SELECT client, side, count(*) AS retries, count(*) FILTER (WHERE early) AS too_early,
       round(100.0 * count(*) FILTER (WHERE NOT early) / count(*), 1) AS percent_in_time,
       round(avg(asked), 1) AS mean_asked, round(avg(gap), 2) AS mean_waited
FROM attempts
WHERE confident AND asked IS NOT NULL
GROUP BY client, side
ORDER BY too_early DESC, retries DESC, client, side
LIMIT 50
