-- about: The figures of one side of a comparison. A side with no request has no row.
SELECT min(at) AS first, max(at) + INTERVAL '1 second' AS last, sum(requests) AS requests, round(sum(retries), 1) AS retries,
       round(sum(requests) / greatest(sum(requests) - sum(retries), 1), 3) AS amplification,
       sum(status_429) / CAST(sum(requests) AS DOUBLE) AS ratio_429,
       sum(status_503) / CAST(sum(requests) AS DOUBLE) AS ratio_503,
       sum(server_errors + aborted) / CAST(sum(requests) AS DOUBLE) AS ratio_errors
FROM timeline
HAVING sum(requests) > 0
