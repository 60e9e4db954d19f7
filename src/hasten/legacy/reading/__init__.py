"""Reads a script before it runs: its Python, its era, and the back end that it needs."""
