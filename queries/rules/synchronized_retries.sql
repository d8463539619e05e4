-- finds: Retries that return in waves: a herd with no jitter, or one job that resends all its rows at once.
-- hurts: A wave can overload a service that would carry the same requests spread over a few seconds, and those that it
--   refuses form the next wave.
-- fix: Add random jitter on top of every wait, Retry-After included. The server can help by giving each refusal a
--   slightly different wait.
-- wrong: Clients that obey one deadline exactly do as they were told. Small waves may be harmless to a large service.
-- owner: client
-- needs: subsecond
-- setting: min_wave = 10; how many delayed retries within a quarter of a second make a wave
-- setting: min_ratio = 6.0; how many times the rate of the surrounding five seconds a wave must reach
-- setting: min_waves = 2; how many waves make a finding
-- summary: {retries} retries came back in {waves} waves, up to {largest_wave} within a quarter of a second.
WITH quarters AS (
    SELECT side, CAST(floor(date_part('epoch', started_at) * 4) AS BIGINT) AS quarter, count(*) AS retries,
           min(client) AS first_client, max(client) AS last_client,
           min(started_at) AS began, max(started_at) AS ended, bool_and(observed) AS observed, min(operation) AS sample
    FROM attempts
    WHERE confident AND gap >= 1 AND NOT whole_seconds
    GROUP BY 1, 2
), compared AS (
    SELECT *, sum(retries) OVER (PARTITION BY side ORDER BY quarter RANGE BETWEEN 10 PRECEDING AND 10 FOLLOWING) AS around
    FROM quarters
), waves AS (
    SELECT *, quarter - lag(quarter) OVER (PARTITION BY side ORDER BY quarter) AS lull
    FROM compared
    WHERE retries >= $min_wave AND retries * 21 >= $min_ratio * around
), episodes AS (
    -- Ten minutes without a wave end an episode.
    SELECT *, sum(CASE WHEN lull > 2400 THEN 1 ELSE 0 END) OVER (PARTITION BY side ORDER BY quarter) AS episode
    FROM waves
)
SELECT CASE WHEN min(first_client) = max(last_client) THEN min(first_client) END AS client, side, 'warning' AS severity,
       min(began) AS began, max(ended) AS ended, bool_and(observed) AS observed, min(sample) AS sample,
       sum(retries) AS retries, sum(CASE WHEN lull <= 2 THEN 0 ELSE 1 END) AS waves, max(retries) AS largest_wave
FROM episodes
GROUP BY side, episode
HAVING sum(CASE WHEN lull <= 2 THEN 0 ELSE 1 END) >= $min_waves
