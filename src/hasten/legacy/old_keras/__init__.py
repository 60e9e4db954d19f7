"""What Keras 1 and 2 had. These modules load only once Keras has."""
