"""Apps for the tests' worker processes to load."""
