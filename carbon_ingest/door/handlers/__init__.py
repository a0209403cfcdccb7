"""A handler for each statement. `door.py` says which."""
