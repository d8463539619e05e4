-- about: The first attempts of the operations in `sampled`, which findings show as their evidence.

-- With the limit on the joined side, DataFusion does not first copy every short chain's rows to filter them.
SELECT operation, attempt, started_at, method, route, status, retry_after, gap, source, line, user_agent
FROM sampled
JOIN attempts ON operation = wanted AND attempt <= longest
