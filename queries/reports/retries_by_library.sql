-- about: Retries by library version: the User-Agent at the gateway, and service/deployment in client events.
SELECT user_agent, side, sum(requests) AS requests, round(sum(retries)) AS retries,
       round(sum(requests) / greatest(sum(requests) - sum(retries), 1), 2) AS amplification,
       round(100 * sum(retries) / nullif(sum(sum(retries)) OVER (PARTITION BY side), 0), 1) AS percent_of_retries,
       sum(throttled + overloaded) AS refused
FROM agent_load
GROUP BY user_agent, side
ORDER BY 4 DESC, 3 DESC, user_agent, side
LIMIT 25
