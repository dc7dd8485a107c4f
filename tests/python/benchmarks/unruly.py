"""A contest for the referee's process, in which each candidate does what its name says."""

import os
import time


def prepare():
    pass


def hold(name, candidates, announce):
    if name == "no operands":
        raise MemoryError("they do not fit")
    for candidate in candidates:
        announce(candidate)
        if candidate == "crash":
            os._exit(1)
        if candidate == "hang":
            time.sleep(60)
        if candidate == "poison":
            raise RuntimeError("illegal address")
    return {candidate: {"seconds": 1} for candidate in candidates}
