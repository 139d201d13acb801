"""The parent process of `queuety-pg work`, and the start of the processes that it runs."""
