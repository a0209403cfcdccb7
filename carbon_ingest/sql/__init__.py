"""The language: tokens, grammars, statements, and what of a query may be sent where."""
