-- about: The hosts that have had requests of late.
SELECT DISTINCT host
FROM host_load
WHERE at >= $since AND host <> ''
