-- about: The address with the most first attempts, which is taken for a proxy if it sends nearly all of them.
-- setting: min_share = 0.9; the share of all first attempts that makes an address a proxy
-- setting: min_first_attempts = 100; a log with fewer first attempts shows no proxy

-- Only first attempts count, or one client's storm would make it look like a proxy.
SELECT client, sum(requests - retries) AS demand
FROM client_totals
-- A proxy's rows are large. Leaving the small ones out saves grouping every address in the log.
WHERE by_address AND requests >= least($demand / 100, 100)
GROUP BY client
ORDER BY 2 DESC
LIMIT 1
