"""The door and credential vending over HTTP."""
