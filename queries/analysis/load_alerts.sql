-- about: Each host's trouble with load, the worst first. The settings say when a storm is too harmless to page.
-- setting: harmless_failure_share = 0.02; a storm always pages once this share of requests fails, rate limits aside
-- setting: few_clients_share = 0.8; below that, it does not page if the top three clients send this share of the retries
SELECT scope AS host, (since + seconds) * 1000000 AS until, since * 1000000 AS began, ongoing, critical,
       -- These are the words of the `pages` line in a rule's header. Sign 1 is retries, 2 failures, and 3 rate limiting.
       CASE WHEN sign = 1 THEN 'storm' WHEN errors > overloaded THEN 'errors' ELSE 'overload' END AS trouble
FROM host_episodes
WHERE scope <> '' AND sign < 3
ORDER BY retries + errors + overloaded DESC, scope
