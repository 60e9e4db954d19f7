"""The hook into Keras, and the choice of engine for each step."""
