-- about: The totals of each hour in a range.
SELECT min(at) AS first, max(at) AS last, sum(requests) AS requests,
       sum(retries) AS retries, sum(retries_low) AS retries_low, sum(retries_high) AS retries_high,
       sum(succeeded) AS succeeded, sum(status_429) AS status_429, sum(status_503) AS status_503,
       sum(throttled) AS throttled, sum(overloaded) AS overloaded
FROM timeline
WHERE at >= $since AND at < $until
GROUP BY slot(at, 3600)
