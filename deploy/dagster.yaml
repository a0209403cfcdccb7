storage:
  postgres:
    # The scheme must be postgresql+psycopg2: with SQLAlchemy 2.1, a bare postgresql:// fails on event writes.
    postgres_url:
      env: DAGSTER_POSTGRES_URL
concurrency:
  runs:
    max_concurrent_runs: 8
code_servers:
  reload_timeout: 300
telemetry:
  enabled: false
nux:
  enabled: false
