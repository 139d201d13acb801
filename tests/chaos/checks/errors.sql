-- Calls that failed for another reason than an outage, and worker processes that crashed by themselves.
SELECT source, message, count(*) AS times FROM journal.error GROUP BY source, message
