"""Every kernel that is benchmarked is fit to be timed. This needs no GPU."""

import pytest
from workloads import workloads

import tileweave
from reports import slow_parts


@pytest.mark.parametrize("workload", workloads(), ids=lambda workload: workload.name)
def test_a_benchmark_kernel_has_no_spills_serialised_wgmma_or_bank_conflicts(workload):
    example = workload.example
    function = example.get_tir(*workload.arguments, **workload.keywords)
    report = tileweave.compile(function, **example._options | {"target": "cuda -arch=sm_90"}).explain()
    assert slow_parts(report) == [], str(report)
