"""Copies: the plan, the five steps, catch-up and verification."""
