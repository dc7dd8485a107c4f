"""From a traced function to an artifact: options, the disk cache, the toolchain and the compile report."""
