"""Turns a step on a whole batch into the step of one worker, on its own rows."""
