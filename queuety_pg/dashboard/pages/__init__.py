"""The pages. Each asks the database and fills a template, and has its own actions and routes."""
