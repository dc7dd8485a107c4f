"""The machinery of kernels.py and report.py.

`builds` compiles the `candidates` of every row in worker processes, into the compilers' caches. As each row becomes
ready, `referee` has a process of its own hold the `contest`. `results` is the stored format, which `targets`, `tables`
and `chart` read.
"""
