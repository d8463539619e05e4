-- about: The incidents that overlap a range.
SELECT *
FROM incidents
WHERE ended > $since AND began < $until
