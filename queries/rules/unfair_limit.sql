-- finds: Quiet, unrelated clients that get 429 while a loud one is busy, which is the mark of one limit for everyone.
-- hurts: Any one client can lock out all the others, who are told that the fault is theirs.
-- fix: Key the limit by client or organisation. Keep a global limit only as a guard against overload, and have it
--   answer 503.
-- wrong: In a log with no org field, members of one organisation look unrelated. Quiet clients may have spent a daily
--   quota of their own.
-- owner: server
-- kind: service
-- needs: client
-- setting: min_clients = 5; how many unrelated quiet clients must be refused within ten seconds
-- setting: quiet_requests = 15; a quiet client or organisation sends at most this many requests in ten seconds
-- setting: min_share = 0.3; the loud client's share of all successes in a minute
-- setting: min_refusals = 30; how many refusals of quiet clients make a finding
-- summary: Quiet clients got {requests} rate-limit refusals while {loud_client} took {loud_percent}% of what was served.
WITH parties AS (
    SELECT at, first_value(client ORDER BY requests DESC, client) AS member,
           sum(requests) AS requests, sum(succeeded) AS succeeded, sum(throttled) AS throttled
    FROM client_load
    WHERE throttled > 0 OR requests >= 50
    GROUP BY at, coalesce(org, client)
), windows AS (
    SELECT at, first_value(member ORDER BY requests DESC, member) AS loud_client,
           first_value(succeeded ORDER BY requests DESC, member) AS loud_served,
           count(CASE WHEN requests <= $quiet_requests THEN 1 END) AS victims,
           sum(CASE WHEN requests <= $quiet_requests THEN throttled ELSE 0 END) AS refused,
           sum(CASE WHEN requests > $quiet_requests THEN requests ELSE 0 END) AS busy
    FROM parties
    GROUP BY at
    HAVING max(requests) >= 3 * $quiet_requests
), minutes AS (
    SELECT loud_client, slot(at, 60) AS slot, max(victims) AS victims, sum(refused) AS refused,
           sum(loud_served) AS taken, sum(succeeded) AS served,
           min(CASE WHEN refused > 0 THEN at END) AS began, max(CASE WHEN refused > 0 THEN at END) AS ended
    FROM windows
    JOIN (SELECT slot(at, 10) AS tick, sum(requests) AS offered, sum(succeeded) AS succeeded FROM host_load GROUP BY 1)
      ON tick = slot(at, 10)
    GROUP BY 1, 2
    -- A limit for everyone refuses a good share of all quiet traffic, not a few clients among many.
    HAVING max(victims) >= $min_clients AND sum(loud_served) >= greatest(1, $min_share * sum(succeeded)) AND sum(refused) >= 0.15 * sum(offered - busy)
)
SELECT min(began) AS began, max(ended) + INTERVAL '10 seconds' AS ended, loud_client,
       round(100.0 * sum(taken) / sum(served)) AS loud_percent, sum(refused) AS requests, max(victims) AS clients_refused
-- Consecutive five-minute periods share a run.
FROM (SELECT *, run_of(slot / 5, 1) OVER (ORDER BY slot / 5) AS run FROM minutes)
GROUP BY loud_client, run
HAVING sum(refused) >= $min_refusals
