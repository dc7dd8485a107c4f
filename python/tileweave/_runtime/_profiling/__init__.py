"""Timing and checking launches. `kernel.get_profiler()` and `tileweave.profiler` expose it."""
