"""`compile`, `jit` and the kernel objects that they return."""
