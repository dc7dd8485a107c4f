"""TileLang's helpers for writing tensor-core instructions out by hand."""
