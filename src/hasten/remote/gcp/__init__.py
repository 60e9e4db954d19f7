"""Google Cloud: its credentials, its errors, and the two APIs that rent machines."""
