"""From a jaxpr to a small graph, and pure passes over it. Knows no device and no Keras."""
