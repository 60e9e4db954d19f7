"""Runs `hasten run` on other machines: any that SSH reaches, and those rented from Google Cloud."""
