"""Compiles a query with PostgreSQL's meaning into SQL for DuckDB and SQL for an origin. docs/design.md has the plan."""
