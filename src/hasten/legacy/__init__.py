"""Old names and old meanings, for scripts that were written before Keras 3."""
