"""The quick run. `python -m generated.check` runs more seeds."""

import pytest

from generated.check import check


@pytest.mark.parametrize("seed", range(60))
def test_a_generated_program_does_what_the_evaluator_does(seed, target, tmp_path):
    check(seed, target, tmp_path)
