"""Everything that talks to a PostgreSQL origin."""
