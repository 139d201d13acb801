"""What users write to do jobs, and the registry that an app keeps of it."""
