-- about: How many retried operations never succeeded, by client. Those that the log's end cut short count too.
WITH retried AS (
    SELECT side, client, max(attempt) AS attempts, bool_or(outcome = 'success') AS succeeded
    FROM attempts
    WHERE is_retry
    GROUP BY side, client, operation
)
SELECT client, side, count(*) AS retried_operations, count(*) FILTER (WHERE NOT succeeded) AS exhausted,
       round(100.0 * count(*) FILTER (WHERE NOT succeeded) / count(*), 1) AS percent_exhausted,
       round(avg(attempts) FILTER (WHERE NOT succeeded), 1) AS mean_attempts_spent, max(attempts) AS most_attempts
FROM retried
GROUP BY client, side
HAVING NOT bool_and(succeeded)
ORDER BY exhausted DESC, client, side
LIMIT 25
