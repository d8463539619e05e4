-- about: How many seconds clients wait before a retry, and on whose advice. Each side that recorded it has its own rows.
WITH waits AS (
    SELECT side, client, gap AS waited, asked,
           CASE WHEN obeyed THEN 'the server''s' WHEN early THEN 'their own, sooner than asked'
                WHEN asked IS NOT NULL THEN 'their own, no sooner than asked'
                WHEN asked_as = 'not_logged' THEN 'the log does not say' ELSE 'their own, for want of any' END AS advice
    FROM attempts
    WHERE confident
    UNION ALL
    SELECT 'client, as chosen', client, delay, retry_after, coalesce(delay_source, 'not stated')
    FROM client_events
    WHERE delay IS NOT NULL
)
SELECT side, advice, count(*) AS retries, count(DISTINCT client) AS clients, round(median(waited), 2) AS median_wait,
       round(percentile_cont(waited, 0.95), 2) AS p95_wait, round(max(waited), 2) AS longest_wait, round(avg(asked), 1) AS mean_asked
FROM waits
GROUP BY side, advice
ORDER BY side DESC, retries DESC, advice
LIMIT 50
