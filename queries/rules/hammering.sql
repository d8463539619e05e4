-- finds: A client that retries a refusal within a second, again and again.
-- hurts: A refusal asks for less load. Instant retries turn each one into several more requests while the service is
--   weakest, and spend the client's attempts before anything can have changed.
-- fix: Wait for Retry-After when it is sent. Otherwise back off exponentially from about a second, with full jitter.
-- wrong: In a log with no Retry-After field, the server may have asked for a wait under a second, and a library's
--   quick first retry counts too. Users who share an address count as one client.
-- owner: client
-- kind: accusation
-- tested_by: refusals
-- advice: backoff
-- setting: min_retries = 10; how many such retries make a finding
-- setting: max_gap = 1.0; a retry must surely have come within this many seconds
-- setting: critical_retries = 1000; how many make the finding critical
-- summary: Retried a refusal {retries} times with almost no pause.
SELECT client, side,
       CASE WHEN count(*) >= $critical_retries THEN 'critical' ELSE 'warning' END AS severity,
       min(started_at) AS began, max(started_at) AS ended,
       bool_and(observed) AS observed, min(operation) AS sample,
       count(*) AS retries, max(streak) AS most_attempts
FROM attempts
WHERE confident AND refused AND gap_max < $max_gap
  -- If the log shows that no wait was asked for, a fair backoff may start with short gaps, so only a fourth or later
  -- attempt counts.
  AND (early OR (asked IS NULL AND (asked_as = 'not_logged' OR (attempt >= 4 AND previous_gap < $max_gap))))
GROUP BY client, side, episode
HAVING count(*) >= $min_retries
