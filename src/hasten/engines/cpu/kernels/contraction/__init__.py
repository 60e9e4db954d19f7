"""Matrix products, with any convolution that is written as one."""
