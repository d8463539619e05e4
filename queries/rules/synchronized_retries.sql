-- finds: Retries that return in waves: a herd with no jitter, or one job that resends all its rows at once.
-- hurts: A wave can overload a service that would carry the same requests spread over a few seconds, and those that it
--   refuses form the next wave.
-- fix: Add random jitter on top of every wait, Retry-After included. The server can help by giving each refusal a
--   slightly different wait.
-- wrong: Clients that obey one deadline exactly do as they were told. Small waves may be harmless to a large service.
-- owner: client
-- kind: herd
-- advice: backoff
-- needs: subsecond
-- setting: min_wave = 10; how many delayed retries within a quarter of a second make a wave
-- setting: min_ratio = 6.0; how many times the rate of the surrounding five seconds a wave must reach
-- setting: min_waves = 2; how many waves make a finding
-- summary: {retries} retries came back in {waves} waves, up to {largest_wave} within a quarter of a second.
WITH quarters AS (
    -- Quarters of a second are numbered, with negative numbers for client events. That keeps the two sides apart in a
    -- single integer key, which groups and sorts fastest.
    SELECT slot(started_at, 0.25) * (2 * CAST(side = 'gateway' AS BIGINT) - 1) AS quarter, count(*) AS retries,
           min(client) AS first_client, max(client) AS last_client, bool_and(observed) AS observed, min(operation) AS sample
    FROM attempts
    WHERE confident AND NOT whole_seconds AND gap >= 1
    GROUP BY 1
), waves AS (
    SELECT *, quarter - lag(quarter) OVER (ORDER BY quarter) AS lull
    FROM (SELECT *, sum(retries) OVER (ORDER BY quarter RANGE BETWEEN 10 PRECEDING AND 10 FOLLOWING) AS around FROM quarters)
    -- `around` covers 21 quarters: this one, and ten on either side.
    WHERE retries >= $min_wave AND retries * 21 >= $min_ratio * around
)
SELECT CASE WHEN min(first_client) = max(last_client) THEN min(first_client) END AS client,
       CASE WHEN min(quarter) < 0 THEN 'client' ELSE 'gateway' END AS side,
       to_timestamp_micros(min(abs(quarter)) * 250000) AS began, to_timestamp_micros((max(abs(quarter)) + 1) * 250000) AS ended,
       bool_and(observed) AS observed, min(sample) AS sample,
       sum(retries) AS retries, count(*) - count(nullif(lull <= 2, false)) AS waves, max(retries) AS largest_wave
-- Ten minutes without a wave end an episode.
FROM (SELECT *, run_of(quarter, 2400) OVER (ORDER BY quarter) AS run FROM waves)
GROUP BY run
HAVING waves >= $min_waves
