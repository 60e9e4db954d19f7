"""Turns the name of a device into settings, variables and a back end."""
