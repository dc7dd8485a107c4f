"""Loads run ahead of a loop that writes their tensor only where its iterations keep to different parts."""

import pytest
import torch

import tileweave.language as T
from kernel_runner import assert_equal, random, run
from reports import explain, said

TILES, ROWS, COLUMNS = 9, 8, 64


def recurrence(distance, stages, dynamic_stride=False):
    """Iteration k reads tile k and writes, upside down, the rows that start `distance` rows further on."""
    pitch = T.dynamic("pitch") if dynamic_stride else COLUMNS

    @T.prim_func
    def step(x: T.StridedTensor((TILES * ROWS, COLUMNS), (pitch, 1), "int32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((ROWS, COLUMNS), "int32")
            for k in T.Pipelined(TILES, num_stages=stages):
                T.copy(x[k * ROWS, 0], tile)
                for i, j in T.Parallel(ROWS, COLUMNS):
                    x[k * ROWS + distance + i, j] = tile[ROWS - 1 - i, COLUMNS - 1 - j] + 1

    return step


@pytest.mark.parametrize("stages", [2, 4])
@pytest.mark.parametrize("distance", [0, 1, ROWS, 2 * ROWS - 1, 2 * ROWS, 4 * ROWS - 1, 4 * ROWS])
def test_a_load_sees_what_earlier_iterations_stored(distance, stages):
    x = random(TILES * ROWS, COLUMNS, dtype=torch.int32)
    expected = torch.cat([x, torch.zeros(distance, COLUMNS, dtype=torch.int32)])
    for first in range(0, TILES * ROWS, ROWS):
        expected[first + distance :][:ROWS] = expected[first:][:ROWS].flip(0, 1) + 1
    assert_equal(run(recurrence(distance, stages), x), expected[: TILES * ROWS])

    runs_ahead = "runs ahead" in said(explain(recurrence(distance, stages)), "T.copy")
    assert runs_ahead == (distance == 0 or distance >= stages * ROWS)


def test_rows_that_may_share_memory_are_loaded_in_order():
    assert "runs ahead" not in said(explain(recurrence(0, 2, dynamic_stride=True)), "T.copy")


def test_indices_without_guards_say_nothing_about_rows():
    report = explain(recurrence(0, 2), pass_configs={"tl.disable_safe_memory_legalize": True})
    assert "runs ahead" not in said(report, "T.copy")
