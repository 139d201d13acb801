"""Running one attempt of a job, whether for a worker, for drain() or for dispatch_sync."""
