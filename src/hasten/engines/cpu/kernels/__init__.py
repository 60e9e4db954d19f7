"""Loop nests, one family a file."""
