"""`tilelang.quantize`: packing weights of a few bits, and decoding them in kernels."""
