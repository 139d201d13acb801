"""One small program for each queue, written against that queue's own interface.

Each finds its database in DATABASE_URL and takes a command:

    install           create the schema
    dispatch COUNT    enqueue COUNT `noop` jobs, 1,000 a call, and print the seconds that took
    ping COUNT        enqueue COUNT `stamp` jobs, 20 ms apart, each carrying the time of the call
    work              run one worker process until SIGTERM

A `stamp` job appends the milliseconds since that call to the file named by LATENCIES.
"""
