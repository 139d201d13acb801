"""One small program for each queue, written against that queue's own interface.

Each finds its database in DATABASE_URL and takes a command:

    install              create the schema
    dispatch COUNT       enqueue COUNT `noop` jobs, 1,000 a call, and print the seconds that took
    ping COUNT           enqueue COUNT `stamp` jobs, 20 ms apart, each with the time of the call
    park COUNT LIMITS    enqueue a `serve` job, due in a day, for each of COUNT idle tenants
    produce RATE LIMITS  enqueue `serve` jobs one at a time until SIGTERM; see service.py
    work                 run one worker process until SIGTERM

A `stamp` job appends the milliseconds since that call to the file named by LATENCIES. LIMITS is
`limited` for every limit that the queue can express, or else `plain`. queuety-pg's and Graphile
Worker's `dispatch` also take a kind of job, such as `grouped`.

The drivers of DBOS and Absurd have only `install` and `work SETTINGS`; see workflow.py. Their jobs
are sent from SQL.
"""
