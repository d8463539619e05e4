-- about: How many clients and User-Agents share one address.
SELECT count(DISTINCT client) AS clients, count(DISTINCT user_agent) AS user_agents
FROM (SELECT client, user_agent FROM attempts WHERE ip = $client
      UNION
      SELECT client, user_agent FROM client_totals WHERE ip = $client)
