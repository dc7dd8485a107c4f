"""`tileweave explain`, `profile` and `check`: each runs a script, and gathers what its kernels leave."""
