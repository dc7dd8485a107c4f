"""Times contestants side by side on one GPU.

A card under sustained load throttles, so each sample is a short burst followed by a rest, and the contestants take
turns in a shuffled order. Only figures from one call of `race` may be compared.
"""

import random
import statistics
import time

import torch

BURST_SECONDS = 1.5e-3
REST_PER_BURST = 3
LEAD_IN_CYCLES = 300_000  # The GPU idles this long before a sample, while the host queues it.
ROTATION_BYTES = 200 << 20  # Four times the L2 cache of an H100.


def rotation(make_operands):
    """Enough sets of operands that none is still in L2 when its turn comes again."""
    sets = [make_operands()]
    size = sum(tensor.nbytes for tensor in sets[0])
    return sets + [make_operands() for _ in range(min(ROTATION_BYTES // size, 15))]


def _seconds(work):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(LEAD_IN_CYCLES)
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def _capture(function, operand_sets):
    """A CUDA graph of about one burst, and the number of calls in it."""
    for operands in operand_sets:
        function(*operands)
    once = min(_seconds(lambda: function(*operand_sets[0])) for _ in range(3))
    calls = max(round(BURST_SECONDS / once / len(operand_sets)), 1) * len(operand_sets)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in range(calls):
            function(*operand_sets[call % len(operand_sets)])
    return graph, calls


def race(contestants, operand_sets, samples=31, announce=lambda name: None):
    """The median seconds per call of each of `contestants`, a dict of functions of one set of operands.

    `announce` is told each one's name before it runs.
    """
    graphs = {}
    for name, function in contestants.items():
        announce(name)
        graphs[name] = _capture(function, operand_sets)
    times = {name: [] for name in contestants}
    order = list(contestants)
    for _ in range(samples):
        random.shuffle(order)
        for name in order:
            announce(name)
            graph, calls = graphs[name]
            burst = _seconds(graph.replay)
            times[name].append(burst / calls)
            time.sleep(burst * REST_PER_BURST)
    return {name: statistics.median(values) for name, values in times.items()}
