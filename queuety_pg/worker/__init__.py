"""One worker process: it claims jobs, runs them in slots, and reports how they ended."""
