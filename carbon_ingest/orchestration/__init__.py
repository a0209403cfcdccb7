"""The Dagster shell around the steps."""
