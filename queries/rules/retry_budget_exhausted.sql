-- finds: Operations that used all their attempts and gave up, as the client itself recorded.
-- hurts: The work is lost or pushed back on the caller, and each attempt was load that bought nothing.
-- fix: Queue work that must not be lost, and retry it over minutes. For the rest, fail fast behind a circuit breaker.
--   More attempts in the same few seconds only add load.
-- wrong: Giving up is right for work that is no longer wanted. Telemetry that does not record giving up shows nothing.
-- owner: client
-- kind: info
-- needs: events
-- setting: min_operations = 10; how many operations that gave up make a finding
-- summary: {operations} operations gave up, after {mean_attempts} attempts on average.
SELECT client, 'client' AS side, min(started_at) AS began, max(started_at) AS ended, true AS observed, min(operation) AS sample,
       count(*) AS operations, sum(attempt - 1) AS retries, round(avg(attempt), 1) AS mean_attempts
-- Consecutive ten-minute periods share a run.
FROM (SELECT client, started_at, operation, attempt,
             run_of(slot(started_at, 600), 1) OVER (PARTITION BY client ORDER BY started_at) AS run
      FROM client_events
      WHERE decision = 'gave_up' AND attempt > 1 AND outcome <> 'permanent')
GROUP BY client, run
HAVING count(*) >= $min_operations
