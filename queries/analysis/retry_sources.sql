-- about: The three clients that sent the most of an incident's retries. The settings decide who is said to be behind it.
-- setting: one_client_share = 0.6; the share of the retries that puts one client behind an incident
-- setting: few_clients_share = 0.4; the share that puts the top three clients behind it
-- setting: library_share = 0.7; the share that puts one User-Agent behind it
-- setting: max_library_demand = 0.5; a User-Agent with this share of all first attempts is too common to blame
-- setting: min_amplification = 1.2; below this, nobody is named for an incident that is no storm
SELECT client AS name, round(sum(weight), 1) AS retries
FROM attempts
WHERE started_at >= $since AND started_at < $until AND weight > 0 AND ($host = '' OR host = $host) AND side = $side
GROUP BY 1
ORDER BY 2 DESC, 1
LIMIT 3
