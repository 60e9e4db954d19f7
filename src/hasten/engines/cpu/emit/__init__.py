"""Writing LLVM IR: instructions, indices and the values of graph nodes."""
