"""Races are found whatever the schedule, and what kernels do on purpose is not reported."""

import contextlib
import re

import numpy as np
import pytest

import tileweave
from raw_cuda import run

pytestmark = [pytest.mark.sim, pytest.mark.filterwarnings("error")]

SEEDS = range(8)


def launch(source, seed, **shape):
    with tileweave.simulation(seed=seed):
        run(source, **shape, data=np.arange(1000, 5096, dtype=np.uint32), flags=np.zeros(64, np.uint32))


def kernel(body):
    """Line 1 of the kernel is the first line of `body`."""
    declarations = "__shared__ __align__(1024) u32 tile[1024]; __shared__ u64 full; const u32 t = threadIdx.x;"
    return f"KERNEL(u32* data, u32* flags) {{ {declarations} {body.strip()} }}"


def reports(body, **shape):
    found = []
    for seed in SEEDS:
        with pytest.raises(tileweave.SimulationError) as caught:
            launch(kernel(body), seed, **shape)
        found.append(str(caught.value))
    return found


def assert_clean(body, **shape):
    for seed in SEEDS:
        launch(kernel(body), seed, **shape)


def lines_of(report):
    return sorted(map(int, re.findall(r"at kernel\.cu:(\d+)", report)))


DESCRIPTOR = "const u64 descriptor = shared_address(tile) >> 4 | 8 << 16 | 16ull << 32;"
WGMMA = f"{DESCRIPTOR} float d[4];"
WGMMA += (
    """asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3},"""
)
WGMMA += (
    """ %4, %4, 0, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;" : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3])"""
)
WGMMA += """ : "l"(descriptor) : "memory");"""
WGMMA_WAIT = 'asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(d[0]) :: "memory");'
FILL = "for (u32 i = t; i < 1024; i += blockDim.x) tile[i] = 0x3c003c00;"
INIT = "if (t == 0) bar_init(&full, 1); __syncthreads();"
RELEASE = 'PTX("st.release.{}.u32 [%0], 1;", "l"(flags));'
ACQUIRE = 'for (u32 v = 0; !v;) asm volatile("ld.acquire.{}.u32 %0, [%1];" : "=r"(v) : "l"(flags) : "memory");'
RELAXED_SYNC = 'PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");'
INIT_FENCE = 'PTX("fence.mbarrier_init.release.cluster;");'
CLUSTER_INIT = "if (t == 0) bar_init(&full, 32); cluster_sync();"
PAIR = {"grid": 2, "cluster": 2}


def arrive_on_peer(scope=""):
    return (
        'PTX("{ .reg .b32 r; mapa.shared::cluster.u32 r, %0, %1; '
        f'mbarrier.arrive{scope}.shared::cluster.b64 _, [r]; }}", "r"(shared_address(&full)), "r"(1 - blockIdx.x));'
    )


def wait_with(scope):
    return (
        f'PTX("{{ .reg .pred p; again: mbarrier.try_wait.parity{scope}.shared.b64 p, [%0], 0; @!p bra again; }}", '
        '"r"(shared_address(&full)));'
    )


def send_to_peer(arrival, wait):
    send = f"{CLUSTER_INIT} in_block(tile, 1 - blockIdx.x)[t] = t; {arrival}"
    return f"{send}\n{wait} data[blockIdx.x * 32 + t] = tile[t]; cluster_sync();"


# Kernels that are right, until the parts in « » are left out. Then come the words and lines of the report.
NEEDED = {
    "a block barrier": (
        "tile[t] = data[t];\n«__syncthreads();»\ndata[t] = tile[63 - t];",
        {"block": 64},
        ("race on `tile`", "no barrier orders them"),
        [1, 3],
    ),
    "a barrier on a loop's back edge": (
        "for (u32 i = 0; i <= flags[0] + 1; ++i) { tile[t] = data[t] + i;\n__syncthreads();\n"
        "data[t] += tile[63 - t]; «__syncthreads();» }",
        {"block": 64},
        ("race on `tile`",),
        [1, 3],
    ),
    "a named barrier": (
        'if (t < 32) { tile[t] = t; «PTX("bar.arrive 1, 64;");» }\n'
        'else { «PTX("bar.sync 1, 64;");» data[t] = tile[t - 32]; }',
        {"block": 64},
        ("race on `tile`", "write by thread", "read by thread"),
        [1, 2],
    ),
    "a barrier around global memory": (
        "data[t] = t;\n«__syncthreads();»\ndata[64 + t] = data[63 - t];",
        {"block": 64},
        ("race on `data`",),
        [1, 3],
    ),
    "the wait for a TMA load": (
        INIT + "\nif (t == 0) bar_expect(&full, 512), bulk_load(tile, data, 512, &full);\n"
        "«bar_wait(&full, 0);» if (t == 40) flags[0] = tile[3];",
        {"block": 64},
        ("race on `tile` at byte 12", "write of a TMA load issued by thread 0", "read by thread 40"),
        [2, 3],
    ),
    "the wait for a TMA store's source": (
        "if (t == 0) { for (u32 i = 0; i < 4; ++i) tile[i] = i; proxy_fence();\nbulk_store(data, tile, 16);\n"
        '«PTX("cp.async.bulk.wait_group.read 0;");» tile[1] = 9; }',
        {},
        ("race on `tile` at byte 4", "read of a TMA store", "the first is asynchronous"),
        [2, 3],
    ),
    "the wait for a TMA store's destination": (
        "if (t == 0) { for (u32 i = 0; i < 4; ++i) tile[i] = i; proxy_fence();\nbulk_store(data, tile, 16);\n"
        'PTX("cp.async.bulk.wait_group.read 0;"); «PTX("cp.async.bulk.wait_group 0;");» flags[0] = data[1]; }',
        {},
        ("race on `data` at byte 4", "write of a TMA store"),
        [2, 3],
    ),
    "the wait for a TMA store before the block exits": (
        "if (t == 0) { for (u32 i = 0; i < 4; ++i) tile[i] = i; proxy_fence();\nbulk_store(data, tile, 16);\n"
        '«PTX("cp.async.bulk.wait_group.read 0;");» }',
        {},
        ("race on `tile` at byte 0 with the exit of block 0",),
        [2],
    ),
    "the proxy fence before a TMA store": (
        "tile[t] = t; «proxy_fence();» __syncthreads();\n"
        'if (t == 0) { bulk_store(data, tile, 256); PTX("cp.async.bulk.wait_group 0;"); }',
        {"block": 64},
        ("race on `tile`", "proxy fence"),
        [1, 2],
    ),
    "the proxy fence before TMA overwrites what was read": (
        INIT + "if (t == 0) bar_expect(&full, 256), bulk_load(tile, data, 256, &full); bar_wait(&full, 0);\n"
        "const u32 seen = tile[t]; «proxy_fence();» __syncthreads();\n"
        "if (t == 0) bar_expect(&full, 256), bulk_load(tile, data, 256, &full), bar_wait(&full, 1);"
        "if (seen == 77777) flags[0] = 1;",
        {"block": 64},
        ("race on `tile`", "write of a TMA load", "proxy fence"),
        [2, 3],
    ),
    "the proxy fence for global memory": (
        INIT
        + 'data[t] = t; PTX("fence.proxy.async.shared::cta;"); «PTX("fence.proxy.async.global;");» __syncthreads();\n'
        "if (t == 0) bar_expect(&full, 256), bulk_load(tile, data, 256, &full), bar_wait(&full, 0);",
        {"block": 64},
        ("race on `data`", "proxy fence"),
        [1, 2],
    ),
    "the proxy fence before a wgmma": (
        f"{FILL} __syncthreads(); «proxy_fence();»\n{WGMMA}\n{WGMMA_WAIT} data[t] = d[0];",
        {"block": 128},
        ("race on `tile`", "read of a wgmma", "proxy fence"),
        [1, 2],
    ),
    "the wait for a wgmma's operand": (
        f"{FILL} proxy_fence(); __syncthreads();\n{WGMMA}\n«{WGMMA_WAIT}» __syncthreads(); tile[t] = 0;",
        {"block": 128},
        ("race on `tile`", "read of a wgmma", "the first is asynchronous"),
        [2, 3],
    ),
    "the wait for a wgmma's result": (
        f"{FILL} proxy_fence(); __syncthreads();\n{WGMMA}\n«{WGMMA_WAIT}» data[t] = d[0];",
        {"block": 128},
        ("race on the accumulator of a wgmma",),
        [2, 3],
    ),
    "the wait for cp.async": (
        'PTX("cp.async.ca.shared.global [%0], [%1], 4;", "r"(shared_address(tile + t)), "l"(data + t));\n'
        '«PTX("cp.async.wait_all;");» __syncthreads(); flags[t] = tile[63 - t];',
        {"block": 64},
        ("race on `tile`", "write of a cp.async"),
        [1, 2],
    ),
    "release and acquire between blocks": (
        f"if (blockIdx.x == 0) {{ data[t] = t; __syncthreads(); if (t == 0) «{RELEASE.format('gpu')}» ; }}\n"
        f"else {{ if (t == 0) «{ACQUIRE.format('gpu')}» ; __syncthreads(); data[64 + t] = data[t]; }}",
        {"block": 64, "grid": 2},
        ("race on `data`", "of block 0", "of block 1", "no release and acquire"),
        [1, 2],
    ),
    "the writer's fence": (
        "if (blockIdx.x == 0) { data[0] = 1; «__threadfence();» atomicExch(flags, 1); }\n"
        "else { while (!*(volatile u32*)flags) {} __threadfence(); data[1] = data[0]; }",
        {"block": 1, "grid": 2},
        ("race on `data` at byte 0",),
        [1, 2],
    ),
    "the reader's fence": (
        "if (blockIdx.x == 0) { data[0] = 1; __threadfence(); atomicExch(flags, 1); }\n"
        "else { while (!*(volatile u32*)flags) {} __threadfence_block(); «__threadfence();» data[1] = data[0]; }",
        {"block": 1, "grid": 2},
        ("race on `data` at byte 0",),
        [1, 2],
    ),
    "a cluster barrier": (
        f"{RELAXED_SYNC} tile[t] = t;\n«cluster_sync();»\n"
        "data[blockIdx.x * 32 + t] = in_block(tile, 1 - blockIdx.x)[t]; cluster_sync();",
        {"grid": 2, "cluster": 2},
        ("race on `tile`", "of block 0", "of block 1"),
        [1, 3],
    ),
    "a cluster barrier before the first access to a peer": (
        f"«{RELAXED_SYNC}» in_block(tile, 1 - blockIdx.x)[t] = t; cluster_sync(); data[blockIdx.x * 32 + t] = tile[t];",
        PAIR,
        ("race on `tile`", "with the start of block"),
        [1],
    ),
    "the fence between mbarrier.init and a relaxed cluster barrier": (
        f"if (t == 0) {{ bar_init(&full, 32); «{INIT_FENCE}» }} {RELAXED_SYNC}\n{arrive_on_peer()} cluster_sync();",
        PAIR,
        ("race on `full`", "mbarrier initialisation"),
        [1, 2],
    ),
    "the cluster's scope of an arrival that passes data": (
        send_to_peer(arrive_on_peer("«.release.cluster»"), wait_with(".acquire.cluster")),
        PAIR,
        ("race on `tile`", "scope .cluster"),
        [1, 2],
    ),
    "the cluster's scope of a wait that receives data": (
        send_to_peer(arrive_on_peer(".release.cluster"), wait_with("«.acquire.cluster»")),
        PAIR,
        ("race on `tile`", "scope .cluster"),
        [1, 2],
    ),
    "the fence after a relaxed wait": (
        send_to_peer(
            'PTX("fence.acq_rel.cluster;");' + arrive_on_peer(".relaxed.cluster"),
            wait_with(".relaxed.cluster") + '«PTX("fence.acq_rel.cluster;");»',
        ),
        PAIR,
        ("race on `tile`",),
        [1, 2],
    ),
    "the barrier before a warp reuses its own rows of a wgmma's operand": (
        f"{FILL} proxy_fence(); __syncthreads();\n{WGMMA}\n{WGMMA_WAIT} «__syncthreads();»"
        "if (t >= 96) tile[384 + t] = 0;",
        {"block": 128},
        ("race on `tile`", "read of a wgmma"),
        [2, 3],
    ),
    "a cluster barrier before exit": (
        "tile[t] = t; cluster_sync();\n"
        "data[blockIdx.x * 32 + t] = in_block(tile, 1 - blockIdx.x)[t]; «cluster_sync();»",
        {"grid": 2, "cluster": 2},
        ("race on `tile`", "with the exit of block"),
        [2],
    ),
}


@pytest.mark.parametrize(("body", "shape", "words", "lines"), NEEDED.values(), ids=NEEDED)
def test_a_race_is_reported_with_every_seed_when_this_is_missing(body, shape, words, lines):
    assert_clean(re.sub("[«»]", "", body), **shape)
    for report in reports(re.sub("«.*?»", "", body), **shape):
        assert all(word in report for word in words), report
        assert lines_of(report) == lines, report


WRONG = {
    "blocks that write one word": ("data[0] = blockIdx.x;", {"grid": 2, "block": 1}, "race on `data` at byte 0"),
    "lanes that write one word": ("data[3] = t;", {}, "store different values at once"),
    "a lost update": ("if (t % 32 == 0) data[0] += 1;", {"block": 64}, "race on `data`"),
    "one byte of a word": (
        "if (t == 0) ((u8*)data)[6] = 9;\nif (t == 32) flags[0] = data[1];",
        {"block": 64},
        "race on `data`",
    ),
    "a plain read of an atomic sum": (
        "atomicAdd(data, 1);\nflags[t] = data[0];",
        {"block": 64},
        "atomic or volatile write",
    ),
    "block-scoped atomics of two blocks": ("atomicAdd_block(data, 1);", {"grid": 2}, "the scope of one of them"),
    "one writer among many readers": (
        "if (blockIdx.x == 30) data[7] = 0; else flags[blockIdx.x] = data[7];",
        {"grid": 64, "block": 1},
        "race on `data` at byte 28",
    ),
    "an mbarrier that others may see uninitialised": (
        "if (t == 0) bar_init(&full, 1);\nif (t == 32) bar_arrive(&full);",
        {"block": 64},
        "`full`",
    ),
    "data that only the fence for mbarriers comes after": (
        f"tile[t] = t; if (t == 0) bar_init(&full, 1); {INIT_FENCE} {RELAXED_SYNC}"
        "data[blockIdx.x * 32 + t] = in_block(tile, 1 - blockIdx.x)[t]; cluster_sync();",
        PAIR,
        "race on `tile`",
    ),
    "too few bytes expected": (
        INIT + "if (t == 0) bar_expect(&full, 128), bulk_load(tile, data, 128, &full),"
        "bulk_load(tile + 32, data, 128, &full);"
        "bar_wait(&full, 0); flags[t] = tile[t];",
        {"block": 64},
        "race on `",
    ),
}


@pytest.mark.parametrize(("body", "shape", "words"), WRONG.values(), ids=WRONG)
def test_this_is_a_race(body, shape, words):
    for report in reports(body, **shape):
        assert words in report
        assert report.startswith("race")


DELIBERATE = {
    "every thread stores one value": (
        "flags[0] = 7; tile[0] = 7; data[blockIdx.x * 64 + t] = tile[0];",
        {"block": 64, "grid": 3},
    ),
    "warps store a replicated row": (
        "tile[t % 32] = data[t % 32]; __syncwarp(); flags[t % 32] = tile[31 - t % 32];",
        {"block": 128},
    ),
    "warps write the halves of a word": ("((u16*)data)[t % 32 * 2 + t / 32] = t;", {"block": 64}),
    "a volatile flag is polled": (
        "if (t == 32) *(volatile u32*)flags = 1; while (!*(volatile u32*)flags) {}",
        {"block": 64},
    ),
    "a buffer is handed back to a peer at block scope": (
        f"tile[t] = 0; {CLUSTER_INIT} data[blockIdx.x * 32 + t] = tile[t]; {arrive_on_peer()} bar_wait(&full, 0);"
        "in_block(tile, 1 - blockIdx.x)[t] = 1; cluster_sync();",
        PAIR,
    ),
    "concurrent atomics": ("atomicAdd(data, t); atomicMax(data, 5);", {"block": 64, "grid": 3}),
    "the last block sums what all wrote": (
        "data[blockIdx.x] = blockIdx.x; __threadfence(); if (atomicAdd(flags, 1) != gridDim.x - 1) return;"
        "__threadfence(); for (u32 i = 0; i < gridDim.x; ++i) flags[1] += data[i];",
        {"block": 1, "grid": 200},
    ),
    "some threads exit before a barrier": (
        "tile[t] = t; if (t >= 40) return; __syncthreads(); data[t] = tile[127 - t];",
        {"block": 128},
    ),
    "lanes reach a barrier at different places": (
        'tile[t] = t; if (t % 2) { PTX("barrier.sync 0;"); data[t] = tile[63 - t]; }'
        'else { PTX("barrier.sync 0; // even"); flags[t] = tile[63 - t]; }',
        {"block": 64},
    ),
}


@pytest.mark.parametrize(("body", "shape"), DELIBERATE.values(), ids=DELIBERATE)
def test_this_is_no_race(body, shape):
    assert_clean(body, **shape)


def test_a_report_gives_both_parties_and_the_seed():
    store = 'PTX("st.shared.u32 [%0+8], {};", "r"(shared_address(tile)));'
    with pytest.raises(tileweave.SimulationError) as caught:
        launch(kernel(f"if (t == 5) {store.format(1)}\nif (t == 37) {store.format(2)}"), 3, block=64)
    first, *parties, advice, last = str(caught.value).splitlines()
    assert first == "race on `tile` at byte 8"
    assert sorted(parties) == [
        "  write by thread 37 of block 0 at kernel.cu:2",
        "  write by thread 5 of block 0 at kernel.cu:1",
    ]
    assert advice == "  no barrier orders them"
    assert last == "  in kernel `kernel`, simulated with seed 3"


def test_a_release_whose_scope_is_too_narrow_orders_nothing():
    body = f"if (blockIdx.x == 0) {{ data[0] = 1; {RELEASE.format('cta')} }}"
    body += f"else {{ {ACQUIRE.format('gpu')} data[1] = data[0]; }}"
    assert all("scope" in report for report in reports(body, block=1, grid=2))


def test_relying_on_lockstep_is_a_warning():
    body = "tile[t] = t;\n«__syncwarp();»\ndata[t] = tile[t ^ 1];"
    assert_clean(re.sub("[«»]", "", body))
    with pytest.warns(RuntimeWarning, match="(?s)possible race within a warp on `tile`.*kernel.cu:1.*kernel.cu:3"):
        launch(kernel(re.sub("«.*?»", "", body)), 0)


def test_a_tma_store_of_what_other_lanes_wrote_needs_the_warp_synchronised():
    body = "tile[t] = t; proxy_fence(); «__syncwarp();»"
    body += 'if (t == 0) { bulk_store(data, tile, 128); PTX("cp.async.bulk.wait_group 0;"); }'
    assert_clean(re.sub("[«»]", "", body))
    with pytest.warns(RuntimeWarning, match="(?s)possible race within a warp on `tile`.*TMA store"):
        launch(kernel(re.sub("«.*?»", "", body)), 0)


def test_a_wgmma_without_its_fence_is_a_warning():
    body = f"{FILL} proxy_fence(); __syncthreads(); {WGMMA} {WGMMA_WAIT} data[t] = d[0];"
    with pytest.warns(RuntimeWarning, match="no wgmma.fence"):
        launch(kernel(body.replace("wgmma.fence.sync.aligned;", "")), 0, block=128)


def accumulate(columns):
    registers = ", ".join(f"%{i}" for i in range(columns // 2))
    operands = ", ".join(f'"+f"(d[{i}])' for i in range(columns // 2))
    return (
        f'asm volatile("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {{{registers}}}, %{columns // 2}, '
        f'%{columns // 2}, 1, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;" : {operands} : "l"(descriptor) : "memory");'
    )


@pytest.mark.parametrize(
    ("between", "columns", "needs_fence"),
    [
        ("", 16, False),
        ("", 8, True),
        ("d[1] *= 2;", 16, True),
        ("d[1] = 5;", 16, True),
        ("flags[t % 64] = d[1];", 16, True),
    ],
)
def test_only_wgmmas_of_one_shape_may_share_registers_without_a_fence(between, columns, needs_fence):
    pin = 'asm volatile("" : ' + ", ".join(f'"+f"(d[{i}])' for i in range(8)) + ' :: "memory");'
    wait = f'PTX("wgmma.wait_group.sync.aligned 0;"); {pin}'
    fence = 'PTX("wgmma.fence.sync.aligned;");'
    body = f"{FILL} proxy_fence(); __syncthreads(); {DESCRIPTOR}"
    body += f"float d[8] = {{}}; {pin} {fence} {accumulate(16)} {wait} {between} {pin}"
    body += f"«{fence}» {accumulate(columns)} {wait} data[t] = d[0];"
    launch(kernel(re.sub("[«»]", "", body)), 0, block=128)
    with pytest.warns(RuntimeWarning, match="no wgmma.fence") if needs_fence else contextlib.nullcontext():
        launch(kernel(re.sub("«.*?»", "", body)), 0, block=128)


def winners(seed):
    """The order in which the warps of four blocks write, with no synchronisation."""
    order = np.zeros(33, np.uint32)
    source = (
        "KERNEL(volatile u32* order) { order[1 + atomicAdd((u32*)order, 1) / 32] = blockIdx.x * 8 + threadIdx.x / 32; }"
    )
    with tileweave.simulation(seed=seed):
        run(source, grid=4, block=256, order=order)
    return tuple(order)


def test_a_seed_fixes_the_schedule_and_seeds_differ():
    assert winners(1) == winners(1)
    assert len({winners(seed) for seed in SEEDS}) == len(SEEDS)


@pytest.mark.parametrize("setting", ["seed", "multiprocessors"])
def test_a_setting_of_the_wrong_type_is_named(setting):
    with pytest.raises(TypeError, match=f"`{setting}` must be an integer"), tileweave.simulation(**{setting: 2.0}):
        pass


def test_the_check_can_be_turned_off():
    data = np.zeros(1, np.uint32)
    with tileweave.simulation(check_races=False):
        run("KERNEL(u32* data) { data[0] = 1 + threadIdx.x; }", block=64, data=data)
    assert 1 <= data[0] <= 64


def test_the_first_guess_of_a_compare_and_swap_loop_is_no_race():
    loop = "u32 old = *flags, was; do { was = old; old = atomicCAS(flags, was, was * 3 + t); } while (old != was);"
    assert_clean(loop, block=64, grid=2)
    assert all(
        "race on `flags`" in report for report in reports(f"if (t == 63) *flags = 9; else {{ {loop} }}", block=64)
    )


def test_lanes_of_one_warp_may_share_a_lock():
    body = "while (atomicCAS(flags, 0, 1)) {} «__threadfence();» data[0] += t + 1;"
    body += "«__threadfence();» atomicExch(flags, 0);"
    assert_clean(re.sub("[«»]", "", body))
    with pytest.warns(RuntimeWarning, match="possible race within a warp"):
        launch(kernel(re.sub("«.*?»", "", body)), 0)


def widened_load(mask):
    """Thread 0 loads a vector whose third word thread 32 writes meanwhile."""
    return f"""
        if (t == 0) tile[0] = 1, tile[1] = 2, tile[3] = 4;
        __syncthreads();
        if (t == 32) tile[2] = 3;
        if (t == 0) {{
          u32 x, y, z, w;
          asm volatile(".pragma \\"used_bytes_mask {mask}\\"; ld.shared.v4.b32 {{%0, %1, %2, %3}}, [%4];"
                       : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(shared_address(tile)) : "memory");
          if (x + 10 * y + 100 * w != 421) __trap();
        }}"""


def test_a_load_races_only_on_the_bytes_that_it_uses():
    assert_clean(widened_load("0xf0ff"), block=64)
    assert all("race" in report for report in reports(widened_load(0xF1FF), block=64))
