"""Every kernel that is benchmarked is fit to be timed. This needs no GPU."""

import inspect

import pytest
from workloads import workloads

import tileweave
from reports import slow_parts


@pytest.mark.parametrize("workload", workloads(), ids=lambda workload: workload.name)
def test_a_benchmark_kernel_has_no_spills_serialised_wgmma_or_bank_conflicts(workload):
    example = workload.example
    function = example.get_tir(*workload.arguments, **workload.keywords, **workload.configs[0])
    report = tileweave.compile(function, **example._options | {"target": "cuda -arch=sm_90"}).explain()
    assert slow_parts(report) == [], str(report)


def test_the_first_configuration_of_each_row_is_the_examples_default():
    for workload in (each for each in workloads() if each.suits_defaults):
        parameters = inspect.signature(workload.example).parameters
        assert workload.configs[0] == {name: parameters[name].default for name in workload.configs[0]}, workload.name
