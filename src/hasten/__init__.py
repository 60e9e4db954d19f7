"""Trains an unchanged Keras script as fast as the hardware at hand allows."""
