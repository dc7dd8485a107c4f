"""Asynchronous copies and clusters, against NumPy, on either device."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tileweave
from raw_cuda import TensorMap, run

SHARED_BYTES = 16384

BOXES = [
    # Element type, shape, box, corner, swizzle.
    ("uint32", (100,), (32,), (80,), 0),
    ("float16", (40, 136), (20, 64), (30, 128), 128),
    ("float16", (40, 136), (20, 32), (-3, -8), 64),
    ("float16", (40, 136), (20, 24), (1, 8), 0),
    ("float16", (40, 136), (20, 16), (1, 8), 128),
    ("uint8", (3, 9, 48), (2, 8, 32), (2, 4, 32), 32),
    ("float32", (3, 4, 5, 36), (2, 1, 4, 32), (0, 3, 2, 8), 128),
    ("float64", (2, 3, 2, 3, 6), (2, 2, 2, 2, 4), (1, 0, 1, 2, 4), 0),
]


def box_addresses(box, itemsize, swizzle):
    """The element of shared memory that each element of the box goes to."""
    row, column = np.ogrid[: int(np.prod(box[:-1])), : box[-1]]
    address = row * (swizzle or box[-1] * itemsize) + column * itemsize
    return (address ^ (address >> 7 & max(swizzle // 16 - 1, 0)) << 4).reshape(box) // itemsize


def tensor_elements(shape, box, corner):
    """The index of each element of the box, and whether that is inside the tensor."""
    index = np.indices(box) + np.reshape(corner, (-1,) + (1,) * len(box))
    inside = ((index >= 0) & (index < np.reshape(shape, (-1,) + (1,) * len(box)))).all(axis=0)
    return tuple(axis[inside] for axis in index), inside


def tma_kernel(copy):
    return f"""KERNEL(MAP map, uint4* image) {{
      extern __shared__ __align__(1024) uint4 tile[];
      u64* bar = (u64*)(tile + 1024);
      for (u32 i = threadIdx.x; i < 1024; i += 32) tile[i] = image[i];
      if (threadIdx.x == 0) bar_init(bar, 1);
      proxy_fence();
      __syncwarp();
      if (threadIdx.x == 0) {{ PTX("prefetch.tensormap [%0];", "l"(&map)); {copy} }}
      __syncwarp();
      for (u32 i = threadIdx.x; i < 1024; i += 32) image[i] = tile[i];
    }}"""


def coordinates(corner):
    return "{" + ", ".join(map(str, corner[::-1])) + "}"


@pytest.mark.parametrize(("dtype", "shape", "box", "corner", "swizzle"), BOXES)
def test_tma_loads_a_swizzled_box_with_zeros_outside_the_tensor(target, dtype, shape, box, corner, swizzle):
    tensor = np.random.default_rng(0).integers(1, 100, shape).astype(dtype)
    image = np.full(SHARED_BYTES // tensor.itemsize, 101, dtype)
    index, inside = tensor_elements(shape, box, corner)
    addresses, wanted = box_addresses(box, tensor.itemsize, swizzle), image.copy()
    wanted[addresses] = 0
    wanted[addresses[inside]] = tensor[index]
    copy = f"""bar_expect(bar, {addresses.size * tensor.itemsize});
      PTX("cp.async.bulk.tensor.{len(box)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {coordinates(corner)}], [%2];", "r"(shared_address(tile)), "l"(&map), "r"(shared_address(bar)));
      bar_wait(bar, 0);"""
    run(tma_kernel(copy), target, shared_bytes=SHARED_BYTES + 8, map=TensorMap(tensor, box, swizzle), image=image)
    assert_array_equal(image, wanted)


@pytest.mark.parametrize(
    ("dtype", "shape", "box", "corner", "swizzle", "adds"),
    [(*case, False) for case in BOXES if min(case[3]) >= 0] + [(*BOXES[i], True) for i in (0, 1, 6)],
)
def test_tma_stores_or_adds_the_part_of_a_box_that_is_inside(target, dtype, shape, box, corner, swizzle, adds):
    tensor = np.full(shape, 101, dtype)
    image = np.random.default_rng(0).integers(1, 100, SHARED_BYTES // tensor.itemsize).astype(dtype)
    index, inside = tensor_elements(shape, box, corner)
    wanted = tensor.copy()
    wanted[index] = image[box_addresses(box, tensor.itemsize, swizzle)[inside]] + 101 * adds
    copy = f"""PTX("cp{".reduce" * adds}.async.bulk.tensor.{len(box)}d.global.shared::cta{".add" * adds}.bulk_group"
        " [%0, {coordinates(corner)}], [%1]; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
        "l"(&map), "r"(shared_address(tile)));"""
    run(tma_kernel(copy), target, shared_bytes=SHARED_BYTES + 8, map=TensorMap(tensor, box, swizzle), image=image)
    assert_array_equal(tensor, wanted)


@pytest.mark.parametrize("size", [4, 8, 16])
@pytest.mark.parametrize("check_races", [True, False])
def test_cp_async_fills_what_its_source_lacks_with_zeros(target, size, check_races):
    source = f"""KERNEL(const u8* from, u8* to) {{
      __shared__ __align__(16) u8 staged[32 * {size}];
      const u32 t = threadIdx.x;
      PTX("cp.async.ca.shared.global [%0], [%1], {size}, %2; cp.async.commit_group; cp.async.wait_group 0;",
          "r"(shared_address(staged + t * {size})), "l"(from + t * {size}), "r"(t % {size + 1}));
      for (u32 i = t * {size}; i < (t + 1) * {size}; ++i) to[i] = staged[i];
    }}"""
    data, result = np.full((32, size), 9, np.uint8), np.ones((32, size), np.uint8)
    with tileweave.simulation(check_races=check_races):
        run(source, target, data=data, result=result)
    assert_array_equal(result, data * (np.arange(size) < np.arange(32)[:, None] % (size + 1)))


def test_cp_async_can_signal_an_mbarrier_for_another_warp(target):
    source = """KERNEL(const u32* from, u32* to) {
      __shared__ u32 staged[32];
      __shared__ u64 full;
      const u32 t = threadIdx.x;
      if (t == 0) bar_init(&full, 32);
      __syncthreads();
      if (t < 32) {
        PTX("cp.async.ca.shared.global [%0], [%1], 4; cp.async.mbarrier.arrive.noinc.shared.b64 [%2];",
            "r"(shared_address(staged + t)), "l"(from + t), "r"(shared_address(&full)));
      } else {
        bar_wait(&full, 0);
        to[t - 32] = staged[63 - t];
      }
    }"""
    data, result = np.arange(32, dtype=np.uint32), np.zeros(32, np.uint32)
    run(source, target, block=64, data=data, result=result)
    assert_array_equal(result, data[::-1])


def test_a_multicast_load_reaches_every_block_of_the_cluster(target):
    source = """KERNEL(const u32* from, u32* to) {
      __shared__ __align__(128) u32 tile[128];
      __shared__ u64 full;
      const u32 t = threadIdx.x, rank = blockIdx.x % 4;
      if (t == 0) bar_init(&full, 1), bar_expect(&full, 512);
      cluster_sync();
      if (t == 0) {
        PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
            " [%0], [%1], 128, [%2], %3;", "r"(shared_address(tile + 32 * rank)), "l"(from + 32 * blockIdx.x),
            "r"(shared_address(&full)), "h"((u16)15));
      }
      bar_wait(&full, 0);
      to[blockIdx.x * 128 + t] = tile[t];
      cluster_sync();
    }"""
    data, result = np.arange(256, dtype=np.uint32), np.zeros((8, 128), np.uint32)
    run(source, target, grid=8, block=128, cluster=4, data=data, result=result)
    assert_array_equal(result, data.reshape(2, 128).repeat(4, axis=0))


def test_blocks_of_a_cluster_read_update_and_copy_to_each_others_shared_memory(target):
    source = """KERNEL(u32* out) {
      __shared__ __align__(16) u32 own[32], received[32], total;
      __shared__ u64 full;
      const u32 t = threadIdx.x, next = (blockIdx.x + 1) % 4;
      own[t] = blockIdx.x * 100 + t;
      if (t == 0) total = 0, bar_init(&full, 1), bar_expect(&full, 128);
      proxy_fence();
      cluster_sync();
      atomicAdd(in_block(&total, 0), own[t]);
      if (t == 0) {
        PTX("{ .reg .u32 to, bar; mapa.shared::cluster.u32 to, %0, %3; mapa.shared::cluster.u32 bar, %2, %3;"
            "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [to], [%1], 128, [bar]; }",
            "r"(shared_address(received)), "r"(shared_address(own)), "r"(shared_address(&full)), "r"(next));
      }
      out[blockIdx.x * 96 + t] = in_block(own, next)[t];
      bar_wait(&full, 0);
      out[blockIdx.x * 96 + 32 + t] = received[t];
      cluster_sync();
      out[blockIdx.x * 96 + 64 + t] = total;
    }"""
    out, own = np.zeros((4, 3, 32), np.uint32), np.arange(4)[:, None] * 100 + np.arange(32)
    run(source, target, grid=4, cluster=4, out=out)
    assert_array_equal(out[:, 0], np.roll(own, -1, axis=0))
    assert_array_equal(out[:, 1], np.roll(own, 1, axis=0))
    assert_array_equal(out[:, 2, 0], [own.sum(), 0, 0, 0])
