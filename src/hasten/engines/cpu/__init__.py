"""The CPU engine: machine code generated for the shapes of one step."""
