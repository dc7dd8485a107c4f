"""Makes a valid program, and the options to compile it with, from a seed."""

import contextlib
import random

from generated import computations, integers, layouts, moves, products, scales, simt
from generated.program import INPUT_BOUND, Counter, Program, bound_after_cast

SWITCHES = [
    "tl.disable_warp_specialized",
    "tl.disable_tma_lower",
    "tl.disable_wgmma",
    "tl.disable_shared_memory_reuse",
    "tirx.disable_vectorize",
    "tl.enable_fast_math",
]


class Generator:
    def __init__(self, seed, *, with_layouts=False):
        p = self.program = Program(seed)
        # Some programs keep close to what the tuned path takes; otherwise few would reach it.
        self.is_tuned = p.chance(0.4)
        p.oddness = 0.15 if self.is_tuned else 1.0
        self.multiplies = self.is_tuned or p.chance(0.4)
        self.choose_shapes()
        self.pass_configs = {switch: True for switch in SWITCHES if p.chance(0.05) or p.oddly(0.08)}
        if p.chance(0.08):
            self.pass_configs["tl.enable_async_copy"] = False
        if p.chance(0.05):
            self.pass_configs["tl.config_index_bitwidth"] = 64
        self.arch = "sm_80" if p.chance(0.12) else None
        self.nesting = 0
        # A fence changes no result, but the kernel is then scheduled as one that talks to others.
        self.fences = random.Random(f"fences {seed}")
        self.fence_rate = self.fences.choice([0, 0, 0, 0, 0.15, 0.5])
        p.alias_rate = random.Random(f"aliases {seed}").choice([0, 0, 0, 0, 0.2, 0.6])
        self.layout_rate = random.Random(f"layouts {seed}").choice([0, 0, 0, 0.4]) if with_layouts else 0
        if blocks := random.Random(f"splits {seed}").choice([None, None, 2, 4, 16]):
            self.pass_configs["tw.blocks_per_tile"] = blocks
        if len(p.blocks) == 2 and p.chance(0.2):
            p.emit(f"T.use_swizzle({p.pick([2, 3, 10])})")
        if random.Random(f"scales {seed}").random() < 0.2:
            scales.in_scale(p, self.extents, may_cluster=self.arch is None)
        self.statements(p.pick([1, 2, 3, 4, 6]), first=self.loop if self.is_tuned else None)
        if p.chance(0.7):
            integers.calculate(p)
        if p.oddly(0.1) and not p.cluster and (cut := p.pick(n for n in [1, 32, 48, 128] if n < p.block_size)):
            self.leave_early(cut)
        if not p.has_scalar_sharing and p.chance(0.15):
            self.pass_configs["tl.disable_thread_storage_sync"] = True

    def choose_shapes(self):
        """A few extents serve the whole program, so that its tiles fit each other."""
        p = self.program
        if self.is_tuned:
            p.block_size = p.pick([128, 128, 256])
            rows, columns = [64, 64, 128], [32, 64, 64, 64, 128, 16, 96, 80]
        else:
            p.block_size = p.pick([128, 128, 256, 256, 32, 64, 96, 384] + [20, 50, 160, 512] * p.chance(0.3))
            usual, odd = [16, 32, 64, 64, 64, 128, 48], [1, 2, 3, 4, 5, 7, 8, 12, 16, 24, 32, 33, 64, 100, 128]
            rows = columns = usual if p.chance(0.8 if self.multiplies else 0.3) else odd
        self.extents = [[p.pick(rows)], [p.pick(columns), p.pick(columns)]]
        p.block_rows = 2 if p.oddly(0.08) else 1
        p.threads = range(p.block_size)
        p.blocks = [Counter(name, p.pick([1, 2, 2, 3])) for name in ["bx", "by"][: p.pick([1, 1, 2])]]

    def shape(self):
        p = self.program
        shape = [p.pick(self.extents[0] + self.extents[1][:1]), p.pick(self.extents[1])]
        return p.pick([shape] * 6 + [shape[:1], shape[1:], [2, *shape]])

    def load(self):
        p = self.program
        scope, shape, dtype = moves.any_scope(p), self.shape(), moves.any_dtype(p)
        moves.loaded(p, scope, shape if p.has_room(scope, shape, dtype) else shape[-1:], dtype)

    def standalone(self):
        self.program.pick([integers.calculate, moves.shift_in_place])(self.program)

    def gemm(self):
        products.gemm(self.program, self.extents)

    def statements(self, count, stored=1.0, first=None):
        """Adds about `count` statements, and stores their tiles: the last for certain, others with chance `stored`."""
        p = self.program
        outer = list(p.tiles)
        special = p.random.randrange(count) // 2 if first else None
        for position in range(count):
            if self.fences.random() < self.fence_rate:
                p.emit(self.fences.choice(["T.fence_gpu()", "T.pdl_sync()"]))
            first() if position == special else self.statement()
            if self.layout_rate and p.chance(self.layout_rate):
                p.pick([layouts.loop_with_thread_layout, layouts.store_with_memory_layout])(p)
        made = [tile for tile in p.tiles if tile not in outer]
        for tile in made:
            if p.chance(stored * (1 if tile is made[-1] else 0.5)):
                moves.store(p, tile)

    def statement(self):
        p = self.program
        own = [self.load] * 2 + [self.gemm] * 4 * self.multiplies + [self.standalone]
        if self.nesting < 2:
            own += [self.loop] * 4 + [self.branch, self.split_threads, self.hand_over]
        on_tiles = [computations.compute] * 4 + [computations.reduce, computations.update, moves.copy] * 3
        on_tiles += [
            computations.scan,
            computations.order,
            simt.per_thread,
            computations.collect_in_reducer,
            computations.histogram,
        ]
        on_tiles += [moves.reload, moves.store, moves.accumulate_globally, moves.copy_window, moves.fill_window]
        on_tiles += [moves.transpose, moves.view, moves.copy_run_time_extent, computations.rescale]
        on_tiles += [simt.exchange_in_branch, simt.through_local_array, simt.set_one_element]
        on_tiles += [simt.update_once, moves.store_to_run_time_end]
        if p.tiles and p.chance(0.7):
            p.pick(on_tiles)(p)
        else:
            p.pick(own)()

    @contextlib.contextmanager
    def nested(self, header):
        self.nesting += 1
        with self.program.scope(header):
            yield
        self.nesting -= 1

    def trip_count(self, most):
        p = self.program
        if p.chance(0.5):
            return str(most)
        if p.tiles and p.oddly(0.15):
            return f"T.cast({simt.any_element(p, p.pick(p.tiles), '2')}, 'int32') % {most + 1}"
        if p.chance(0.5):
            return p.scalar(p.pick([0, 1, most, most, p.random.randint(0, most)]))
        return f"T.min({p.pick(p.blocks + p.loops).name} * 2 + {p.pick([0, 1])}, {most})"

    @contextlib.contextmanager
    def repeated(self, counter):
        p = self.program
        iterations, variable = self.trip_count(counter.extent), p.name("trip") if p.oddly(0.1) else None
        kind = (
            f"T.Pipelined({iterations}, num_stages={p.pick([0, 1, 2, 2, 3, 3, 4])})"
            if p.chance(0.8)
            else f"range({iterations})"
        )
        if variable:
            p.emit(f"{variable} = T.alloc_var('int32')")
        p.loops.append(counter)
        with self.nested(f"while {variable} < {iterations}:" if variable else f"for {counter.name} in {kind}:"):
            if variable:
                p.emit(f"{counter.name} = {variable} + 0")
                p.emit(f"{variable} += 1")
            yield
        p.loops.pop()

    def loop(self):
        p = self.program
        shape = (p.pick(self.extents[0]), p.pick(self.extents[1]))
        dtype = products.pick_types(p)[1]
        total = None
        if p.has_room("fragment", shape, dtype):
            total = computations.accumulator(p, shape, dtype, headroom=p.pick([2047, 2**14, 2**20, 2**20]))
        counter = Counter(p.name("k"), p.pick([1, 2, 3, 4, 5, 7] if not p.loops else [1, 2, 3]))
        with self.repeated(counter):
            if p.chance(0.05):
                with p.scope(f"if {counter.name} == {p.pick([1, 2])}:"):
                    p.emit(p.pick(["break", "continue"]))
            if not (total and self.multiplies):
                self.load()
            self.statements(p.pick([0, 0, 1, 2]), stored=0.3)
            if total and self.multiplies and p.chance(0.4):
                products.chained_gemms(p, self.extents, total)
            elif total and self.multiplies:
                products.gemm(p, self.extents, total)
            else:
                computations.update(p)
            self.statements(p.pick([0, 0, 0, 1]), stored=0.5)

    def branch(self):
        p = self.program
        counter = p.pick(p.blocks + p.loops * 2)
        tested = counter.name
        if p.tiles and p.chance(0.3):
            tested = f"T.cast({simt.any_element(p, p.pick(p.tiles), counter.name)}, 'int32')"
        with self.nested(f"if {tested} {p.pick(['% 2 == 0', '> 0', '< 2'])}:"):
            self.statements(p.pick([1, 2]))
        if p.chance(0.4):
            with self.nested("else:"):
                self.statements(p.pick([1, 2]))

    def split_threads(self):
        """Each range reads the shared tiles made so far, and otherwise keeps to its own."""
        p = self.program
        cut = p.pick(n for n in [32, 64, 128, 128, 128, 256] if n < p.block_size)
        if not cut or len(p.threads) != p.block_size:
            return
        everything, read_only = p.tiles, p.read_only
        barrier = p.pick(["T.sync_threads()", "pass"])
        p.emit(barrier)
        arms = [(f"if tx < {cut}:", range(cut)), ("else:", range(cut, p.block_size))]
        forms = [arms, arms, arms[:1], [(f"if tx >= {cut}:", arms[1][1])]]
        if p.block_size >= 2 * cut:
            forms.append([arms[0], (f"elif tx < {2 * cut}:", range(cut, 2 * cut))])
        if p.block_size % 128 == 0:
            forms.append([(f"with T.ws({start // 128}):", range(start, start + 128)) for start in p.threads[::128]])
        for header, threads in p.pick(forms):
            p.threads = threads
            p.read_only = [tile for tile in everything if tile.scope == "shared"]
            p.tiles = list(p.read_only)
            with self.nested(header):
                self.statements(p.pick([1, 2, 3]))
        p.tiles, p.read_only, p.threads = everything, read_only, range(p.block_size)
        p.emit(barrier)

    def hand_over(self):
        """One range of threads fills a shared tile, and the others read it in a later branch."""
        p = self.program
        cut, shape, dtype = p.pick(n for n in [32, 64, 128] if n < p.block_size), self.shape(), moves.any_dtype(p)
        if not cut or len(p.threads) != p.block_size or not p.has_room("shared", shape, dtype):
            return
        tile = p.allocate("shared", shape, dtype, bound_after_cast(INPUT_BOUND, dtype))
        sides = [(f"if tx < {cut}:", range(cut)), (f"if tx >= {cut}:", range(cut, p.block_size))]
        p.random.shuffle(sides)
        for (header, p.threads), move in zip(sides, [moves.load_into, moves.store], strict=True):
            with self.nested(header):
                move(p, tile)
        p.threads = range(p.block_size)
        p.tiles.append(tile)

    def leave_early(self, cut):
        """The threads that stay go on with the shared tiles."""
        p = self.program
        with p.scope(f"if tx >= {cut}:"):
            p.emit("T.thread_return()")
        p.threads = range(cut)
        p.tiles = [tile for tile in p.tiles if tile.scope == "shared"]
        self.statements(p.pick([1, 2]))
