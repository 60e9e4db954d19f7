"""Running a script as Python would, and saying afterwards what happened."""
