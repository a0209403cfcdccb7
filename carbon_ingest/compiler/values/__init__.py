"""PostgreSQL's types in Python: for literals, and for the functions that DuckDB lacks or gives another meaning."""
