"""Tensor-core instructions, written out for one warp or warpgroup."""

__all__: list[str] = []
