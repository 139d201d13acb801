"""Durable steps and waits, as a handler sees them. Their rules are in sql/functions/steps/."""
