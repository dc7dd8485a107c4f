"""Warps that disagree on whether to update their rows of tensor memory."""

import pytest
import torch

import tileweave
import tileweave.language as T
from blackwell_programs import integers
from generated.test_round_trip import check_round_trips

pytestmark = pytest.mark.filterwarnings("error:possible race")


def rescale(first=0, by_lane=False, also=lambda part, out: None):
    """Doubles the rows of each warp that has a marked row, and adds one to the others."""

    @T.prim_func
    def main(X: T.Tensor((128, 64), "float32"), Marks: T.Tensor((128,), "int32"), Y: T.Tensor((128, 64), "float32")):
        with T.Kernel(1, threads=first + 128):
            tile, part = T.alloc_tmem((128, 64), "float32"), T.alloc_fragment((128, 16), "float32")
            thread = T.get_thread_binding()
            if thread >= first:
                T.copy(X, tile)
                is_marked = Marks[thread - first] != 0
                if is_marked if by_lane else T.any_sync(is_marked) != 0:
                    for step in T.serial(4):
                        T.copy(tile[:, step * 16 : step * 16 + 16], part)
                        for i, j in T.Parallel(128, 16):
                            part[i, j] *= 2
                        T.copy(part, tile[:, step * 16 : step * 16 + 16])
                    also(part, Y)
                else:
                    for step in T.serial(4):
                        T.copy(tile[:, step * 16 : step * 16 + 16], part)
                        for i, j in T.Parallel(128, 16):
                            part[i, j] += 1
                        T.copy(part, tile[:, step * 16 : step * 16 + 16])
                T.copy(tile, Y)

    return main


def marks():
    return torch.zeros(128, dtype=torch.int32).index_fill(0, torch.tensor([5, 100]), 1)


@pytest.mark.parametrize("first", [0, 128])
def test_each_warp_takes_its_own_branch(check, first):
    x = integers(128, 64, dtype="float32")
    check(rescale(first), (x, marks()), torch.cat([2 * x[:32], x[32:96] + 1, 2 * x[96:]]))


def test_the_text_form_loses_nothing():
    check_round_trips(rescale(), target="sim -arch=sm_100")


@pytest.mark.parametrize("options", [{"by_lane": True}, {"also": lambda part, out: T.copy(part, out[0, 0])}])
def test_lanes_must_agree_and_so_must_warps_that_write_elsewhere(options):
    kernel = tileweave.compile(rescale(**options), -1, target="sim -arch=sm_100")
    with pytest.raises(tileweave.SimulationError, match="divergent tile operation"):
        kernel(torch.zeros(128, 64), marks())
