-- about: One client's part in the waves of a herd. A wave is what the rule takes for one, with the same settings.
WITH quarters AS (
    SELECT slot(started_at, 0.25) AS quarter, count(*) AS retries, count(*) FILTER (WHERE client = $client) AS own
    FROM attempts
    WHERE side = $side AND started_at >= $since AND started_at < $until AND confident AND NOT whole_seconds AND gap >= 1
    GROUP BY 1
), marked AS (
    SELECT own, retries,
           retries >= $synchronized_retries.min_wave
               AND retries * 21 >= $synchronized_retries.min_ratio
                   * sum(retries) OVER (ORDER BY quarter RANGE BETWEEN 10 PRECEDING AND 10 FOLLOWING) AS is_wave
    FROM quarters
)
SELECT coalesce(sum(own), 0) AS delayed,
       coalesce(sum(own) FILTER (WHERE is_wave), 0) AS in_waves,
       max(own) FILTER (WHERE is_wave AND own * 2 >= retries AND own >= $synchronized_retries.min_wave) AS most_at_once
FROM marked
