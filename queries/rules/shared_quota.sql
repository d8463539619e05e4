-- finds: One member of an organisation that uses up its shared limit, so that the quiet members are refused too.
-- hurts: A batch job takes down its owner's interactive traffic, and the teams that suffer cannot see why.
-- fix: Pace the busy member below the organisation's limit, or give it a limit of its own inside that one.
-- wrong: The quiet members may have smaller limits of their own, or the limit may cover everyone: see `unfair_limit`.
-- owner: client
-- kind: excess
-- tested_by: refusals
-- in_note: no
-- needs: org
-- setting: min_share = 0.6; the busy member's share of its organisation's requests in ten seconds
-- setting: min_refusals = 10; how many refusals of the other members make a finding
-- summary: Used up the limit of {org}, whose quiet members were refused {others_refused} times.
WITH windows AS (
    SELECT org, at, slot(at, 300) AS slot, count(*) - 1 AS others, sum(requests) AS requests, sum(throttled) AS throttled,
           max(requests) AS own, first_value(client ORDER BY requests DESC) AS busiest,
           first_value(throttled ORDER BY requests DESC) AS own_throttled, max(succeeded) AS served
    FROM client_load
    WHERE (throttled > 0 OR requests >= 50) AND org IS NOT NULL
    GROUP BY org, at
    HAVING max(requests) >= greatest(20, $min_share * sum(requests))
)
SELECT client, min(at) FILTER (WHERE refused > 0) AS began, max(at) FILTER (WHERE refused > 0) + INTERVAL '10 seconds' AS ended,
       org, sum(own) AS requests, sum(refused) AS others_refused, max(others) AS members_refused
FROM (SELECT org, at, others, busiest AS client, own, served, requests - own AS sent, throttled - own_throttled AS refused,
             run_of(slot, 1) OVER (PARTITION BY org ORDER BY slot) AS run
      FROM windows)
GROUP BY org, client, run
-- Under a limit for each key, a member is refused only once it has been served as much as the busiest.
HAVING sum(refused) >= $min_refusals AND max(served) * sum(others) >= 4 * sum(sent)
