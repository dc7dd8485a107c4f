"""Launching an artifact: signatures, arguments, streams, results and exported libraries."""
