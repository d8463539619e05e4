-- about: The hosts on which some clients have retried of late.
SELECT DISTINCT host, client
FROM attempts
WHERE started_at >= $since AND weight > 0 AND array_has($clients, client)
