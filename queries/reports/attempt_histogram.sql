-- about: How many attempts operations took, and how many then succeeded. It covers those that failed at least once.
WITH chains AS (
    SELECT max(attempt) AS tries, bool_or(outcome = 'success') AS succeeded
    FROM attempts
    -- The same side as the totals: the gateway's, when there is one.
    WHERE side = (SELECT max(side) FROM agent_load)
    GROUP BY operation
)
SELECT CASE WHEN tries > 100 THEN 'over 100' WHEN tries > 20 THEN '21 to 100' WHEN tries > 10 THEN '11 to 20'
            ELSE CAST(tries AS VARCHAR) END AS attempts,
       count(*) AS operations, round(100.0 * count(*) / sum(count(*)) OVER (), 1) AS percent,
       count(*) FILTER (WHERE succeeded) AS succeeded, sum(tries) AS requests
FROM chains
GROUP BY 1
ORDER BY min(tries)
LIMIT 20
