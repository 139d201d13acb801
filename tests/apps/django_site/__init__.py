"""A Django project and its one app. Its code runs only in subprocesses."""
