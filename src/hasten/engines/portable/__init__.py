"""The portable engine: kernels of our own in OpenCL C or Metal, on tinygrad's runtime."""
