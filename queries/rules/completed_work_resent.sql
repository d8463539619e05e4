-- finds: A batch that partly failed and was sent again whole, as the client itself recorded.
-- hurts: The items that had succeeded are processed twice and spend quota twice, and a large batch may never pass whole.
-- fix: Read the result of each item, and send only those that failed.
-- wrong: A service that rolls back the whole batch when one item fails needs all of it again.
-- owner: client
-- kind: excess
-- needs: events
-- setting: min_retries = 5; how many such batches make a finding
-- summary: Sent {retries} partly failed batches again whole, repeating {items_repeated} items that had succeeded.
WITH batches AS (
    SELECT client, started_at, operation, batch_items, slot(started_at, 600) AS slot,
           lag(batch_items) OVER tries AS sent_before, lag(failed_items) OVER tries AS failed_before
    FROM client_events
    WHERE batch_items > 1 AND operation_id IS NOT NULL
    WINDOW tries AS (PARTITION BY client, operation_id ORDER BY started_at, attempt)
)
SELECT client, 'client' AS side, min(started_at) AS began, max(started_at) AS ended, true AS observed, min(operation) AS sample,
       count(*) AS retries, sum(sent_before - failed_before) AS items_repeated
FROM (SELECT *, run_of(slot, 1) OVER (PARTITION BY client ORDER BY slot) AS run
      FROM batches
      WHERE failed_before > 0 AND failed_before < sent_before AND batch_items >= sent_before)
GROUP BY client, run
HAVING count(*) >= $min_retries
