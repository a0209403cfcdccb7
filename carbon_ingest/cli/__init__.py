"""The `carbon` command."""
