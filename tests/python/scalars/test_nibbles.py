import pytest
import torch

import tileweave
import tileweave.language as T


@pytest.mark.filterwarnings("error")
def test_threads_store_the_two_halves_of_a_byte_independently(target, device):
    @T.prim_func
    def scatter(y: T.Tensor((70,), "int4")):
        with T.Kernel(1, threads=70):
            tx = T.get_thread_binding()
            tile = T.alloc_shared((70,), "int4")
            tile[tx * 33 % 70] = tx % 8 - 4
            tile[tx] = tile[tx] + 1
            y[tx * 33 % 70] = tile[tx * 33 % 70]

    y = torch.full((40,), 0x55, dtype=torch.uint8, device=device)
    tileweave.compile(scatter, target=target)(y[:35])
    nibbles = torch.stack([y & 15, y >> 4], dim=1).flatten().tolist()
    assert [nibbles[tx * 33 % 70] for tx in range(70)] == [(tx % 8 - 3) % 16 for tx in range(70)]
    assert nibbles[70:] == [5] * 10
