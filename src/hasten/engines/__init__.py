"""Ways to run a traced step, behind one protocol."""
