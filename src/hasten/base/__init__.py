"""Errors, files, the cache folder and the report. Every package may import this one."""
