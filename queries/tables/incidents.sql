-- about: A row for each stretch of time in which many requests failed.
-- materialize: yes
SELECT max(host) AS host, 'retry_storm' AS kind, min(at) AS began, max(at) AS ended, false AS ongoing, 'errors' AS first_mover,
       sum(requests) AS requests, sum(retries) AS retries, sum(throttled) AS throttled, sum(overloaded) AS overloaded,
       sum(server_errors + aborted) AS errors, avg(requests) / 5 AS offered, avg(requests - retries) / 5 AS demand, avg(succeeded) / 5 AS goodput,
       max(succeeded) / 5.0 AS capacity, sum(requests) / sum(requests - retries) AS amplification, 'shed' AS advice
FROM host_load WHERE retries * 2 > requests AND retries < requests HAVING count(*) > 5
