"""The one way in: parse, authorise, run."""
