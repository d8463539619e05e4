-- about: What retries cost and what they rescued, by attempt number. Where few are rescued, cap the attempts.
SELECT CASE WHEN attempt > 10 THEN 'over 10' ELSE CAST(greatest(attempt, 2) AS VARCHAR) END AS attempt_number,
       round(sum(weight)) AS retries,
       round(100 * sum(weight) / (SELECT sum(requests) FROM timeline), 1) AS percent_of_load,
       round(sum(weight * duration), 1) AS busy_seconds,
       round(sum(CASE WHEN outcome = 'success' THEN weight ELSE 0 END)) AS rescued,
       round(100 * sum(CASE WHEN outcome = 'success' THEN weight ELSE 0 END) / sum(weight), 1) AS percent_rescued
FROM attempts
-- The same side as the totals: the gateway's, when there is one.
WHERE weight > 0 AND side = (SELECT max(side) FROM agent_load)
GROUP BY 1
ORDER BY min(attempt)
LIMIT 20
