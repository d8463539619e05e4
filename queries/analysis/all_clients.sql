-- about: The requests and first attempts of all clients together, over all that was read.
SELECT coalesce(sum(requests), 0) AS requests, coalesce(sum(requests - retries), 0) AS demand
FROM client_totals
