"""queuety-pg beside other PostgreSQL job queues, on one server, in one run."""
