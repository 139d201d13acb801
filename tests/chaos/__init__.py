"""`make chaos`: jobs through workers and a database that keep being killed."""
