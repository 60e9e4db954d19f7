"""Starts the workers of a run, here or on other hosts, and stops all when one fails."""
