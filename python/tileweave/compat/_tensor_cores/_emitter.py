"""`TensorCoreIntrinEmitter`: the loads, `mma.sync`s and stores of one warp's part of a product."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ... import language as T
from ...language._mma import SHORT_TYPE_NAMES, registers
from ...language._tracer import builder
from ...language._values import Buffer, Expr, node
from .._buffers import is_fragment, is_shared, retrieve_offset
from .._expressions import IndexMap
from ._places import WARP_SIZE, OperandTile, place_of_result, result_of

Element = Callable[[Any, Any], Any]  # Of a matrix, by line and depth.

_MOST_MATRICES = 4  # That one ldmatrix loads.


def matrix_in(source: Any, k_is_last: bool) -> Element:
    """The last two axes of a buffer or a slice."""
    buffer = source if isinstance(source, Buffer) else source.buffer
    *outer, top, left = retrieve_offset(source)

    def element(line: Any, depth: Any) -> Any:
        row, column = (line, depth) if k_is_last else (depth, line)
        return buffer[(*outer, top + row, left + column)]

    return element


def set_registers(target: Buffer, first: Any, values: list[Any]) -> None:
    builder().write_registers(registers(target, first), [node(value) for value in values])


class TensorCoreIntrinEmitter:
    """Warps form a `block_row_warps` x `block_col_warps` grid, and each has `warp_row_tiles` x `warp_col_tiles`
    elements of the result. `chunk` is the depth of the tiles in shared memory."""

    WARP_SIZE = WARP_SIZE
    _sparse = False
    _least_bits = 1  # That an element of an operand takes up.

    def __init__(
        self,
        a_dtype: Any = "float16",
        b_dtype: Any = "float16",
        accum_dtype: Any = "float16",
        a_transposed: bool = False,
        b_transposed: bool = False,
        block_row_warps: int = 2,
        block_col_warps: int = 2,
        warp_row_tiles: int = 8,
        warp_col_tiles: int = 8,
        chunk: int = 16,
        reduce_k: int = 1,
        num_elems_per_byte: int = 1,
        is_m_first: bool | None = False,
        thread_var: Any = None,
    ) -> None:
        self.a_dtype, self.b_dtype, self.accum_dtype = types = T.dtype(a_dtype), T.dtype(b_dtype), T.dtype(accum_dtype)
        short = {long: short for short, long in SHORT_TYPE_NAMES.items()}
        self.a_dtype_abbrv, self.b_dtype_abbrv, self.accum_dtype_abbrv = (short.get(each, each) for each in types)
        self.a_transposed, self.b_transposed = a_transposed, b_transposed
        self.block_row_warps, self.block_col_warps = block_row_warps, block_col_warps
        self.warp_row_tiles, self.warp_col_tiles = warp_row_tiles, warp_col_tiles
        self.chunk, self.reduce_k, self.num_elems_per_byte = chunk, reduce_k, num_elems_per_byte
        self.is_m_first, self.thread_var = bool(is_m_first), thread_var
        self.threads = WARP_SIZE * block_row_warps * block_col_warps * reduce_k

        bits = max(self.a_dtype.bits, self._least_bits)
        rows, blocks = (8, 1) if bits == 64 else (16, 2)
        columns = 16 if bits < 64 and warp_col_tiles % 16 == 0 else 8
        self._a = OperandTile("A", bits, rows, blocks)
        self._b = OperandTile("B", bits, columns, 2 * blocks if self._sparse else blocks)
        self.M_DIM = self.micro_size_x = rows
        self.n_dim = self.micro_size_y = columns
        self.k_dim = self.micro_size_k = self._b.depth
        for name, size, step in (
            ("warp_row_tiles", warp_row_tiles, rows),
            ("warp_col_tiles", warp_col_tiles, columns),
            ("the depth of a tile", chunk, self.k_dim),
        ):
            if size < step or size % step != 0:
                raise ValueError(f"for {self.a_dtype}, {name} must be a multiple of {step}, but is {size}")
        self.warp_rows = self.mma_num_inst_m = warp_row_tiles // rows
        self.warp_cols = self.mma_num_inst_n = warp_col_tiles // columns
        self.local_size_a, self.local_size_b = self._a.slots, self._b.slots
        self.local_size_out = rows * columns // WARP_SIZE
        self.mma_prefix = f"m{rows}n8k{self.k_dim}"

    def get_thread_binding(self) -> Any:
        return T.get_thread_binding() if self.thread_var is None else self.thread_var

    def extract_thread_binding(self, thread_id: Any, is_m_first: bool | None = None) -> tuple[Any, Any, Any]:
        """The lane, and the warp's column and row. With `is_m_first`, neighbouring warps are in one row."""
        warp, lane = divmod(thread_id, WARP_SIZE)
        if self.is_m_first if is_m_first is None else is_m_first:
            return lane, warp % self.block_col_warps, warp // self.block_col_warps % self.block_row_warps
        return lane, warp // self.block_row_warps % self.block_col_warps, warp % self.block_row_warps

    def _thread_at(self, lane: Any, column: Any, row: Any) -> Any:
        warp = row * self.block_col_warps + column if self.is_m_first else column * self.block_row_warps + row
        return warp * WARP_SIZE + lane

    def get_store_index_map(self, inverse: bool = False) -> IndexMap:
        """From a lane and a slot to the row and column in one tile of the result, or back."""
        return IndexMap(functools.partial(place_of_result if inverse else result_of, rows=self.M_DIM))

    def ldmatrix_a(self, A_local_buf: Buffer, A_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        """Loads step `ki` of the warp's rows of A. `rk` counts whole chunks."""
        lane, _, warp = self.extract_thread_binding(self.get_thread_binding())
        for tile in range(self.warp_rows):
            corner = warp * self.warp_row_tiles + tile * self.M_DIM, self._first_depth(self._a, ki, rk)
            self._load(self._a, A_local_buf, tile, A_shared_buf, not self.a_transposed, corner, lane)

    def ldmatrix_b(self, B_local_buf: Buffer, B_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        """The same for the warp's columns of B."""
        lane, warp, _ = self.extract_thread_binding(self.get_thread_binding())
        for tile in range(self.warp_cols):
            corner = warp * self.warp_col_tiles + tile * self.n_dim, self._first_depth(self._b, ki, rk)
            self._load(self._b, B_local_buf, tile, B_shared_buf, self.b_transposed, corner, lane)

    def _first_depth(self, tile: OperandTile, ki: Any, rk: Any) -> Any:
        return (rk * (self.chunk // self.k_dim) + ki) * tile.depth

    def _load(
        self, tile: OperandTile, to: Buffer, number: int, source: Any, k_is_last: bool, corner: Any, lane: Any
    ) -> None:
        whole = matrix_in(source, k_is_last)
        self._fetch(tile, to, number, lambda line, depth: whole(corner[0] + line, corner[1] + depth), k_is_last, lane)

    def _fetch(self, tile: OperandTile, to: Buffer, number: int, element: Element, k_is_last: bool, lane: Any) -> None:
        # ldmatrix transposes only 16-bit elements.
        if is_shared(element(0, 0)) and (tile.bits == 16 or (k_is_last and tile.bits < 64)):
            for word in range(0, tile.words, _MOST_MATRICES):
                row = element(*tile.row_for_ldmatrix(lane, k_is_last, word))
                self._load_rows(tile, to, number * tile.slots + word * tile.per_word, row, k_is_last)
        else:
            values = [element(*tile.element_of(lane, slot)) for slot in range(tile.slots)]
            set_registers(to, number * tile.slots, values)

    @staticmethod
    def _load_rows(tile: OperandTile, to: Buffer, slot: int, first: Any, k_is_last: bool) -> None:
        row, matrices = node(T.address_of(first)), min(tile.words, _MOST_MATRICES)
        builder().load_matrices(row, node(0), matrices, not k_is_last, registers(to, slot))

    def mma(self, A_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer, k_inner: Any = 0) -> None:
        """Adds one step's product to the warp's part of the result. An operand that is a fragment holds all steps."""
        for i in range(self.warp_rows):
            for j in range(self.warp_cols):
                self.mma_atom(A_local_buf, B_local_buf, C_local_buf, i, j, k_inner)

    def mma_atom(
        self,
        A_local_buf: Buffer,
        B_local_buf: Buffer,
        C_local_buf: Buffer,
        inst_m_idx: Any,
        inst_n_idx: Any,
        k_inner: Any = 0,
    ) -> None:
        """`mma` for one tile of the result."""
        for operands in self._instructions(A_local_buf, B_local_buf, C_local_buf, inst_m_idx, inst_n_idx, k_inner):
            T.ptx_mma(*operands)

    def _instructions(self, a: Buffer, b: Buffer, c: Buffer, i: Any, j: Any, step: Any) -> list[tuple[Any, ...]]:
        """The arguments of the instruction for each 8 columns of a tile."""
        form = self.accum_dtype, self.mma_prefix, "row", "col", self.a_dtype, self.b_dtype, self.accum_dtype
        a_first = ((step * self.warp_rows if is_fragment(a) else 0) + i) * self.local_size_a
        b_first = ((step * self.warp_cols if is_fragment(b) else 0) + j) * self.local_size_b
        c_first = (i * self.warp_cols + j) * self.local_size_out
        halves = self.n_dim // 8
        b_half, c_half = self.local_size_b // halves, self.local_size_out // halves
        return [(*form, a, a_first, b, b_first + n * b_half, c, c_first + n * c_half) for n in range(halves)]

    def stmatrix(self, C_local_buf: Buffer, C_buf: Buffer, pid_m: Any = None, pid_n: Any = None) -> None:
        """Stores the warp's part of the result in a matrix, or in a matrix of tiles.

        With `pid_m` and `pid_n`, the matrix is the whole result, of which the block has that part.
        """
        lane, warp_column, warp_row = self.extract_thread_binding(self.get_thread_binding())
        if pid_m is not None and pid_n is not None:
            warp_row, warp_column = pid_m * self.block_row_warps + warp_row, pid_n * self.block_col_warps + warp_column
        for tile in range(self.warp_rows * self.warp_cols):
            down, across = divmod(tile, self.warp_cols)
            i, j = warp_row * self.warp_rows + down, warp_column * self.warp_cols + across
            held = registers(C_local_buf, tile * self.local_size_out)
            for slot, value in enumerate(map(Expr, builder().read_registers(held, self.local_size_out))):
                row, column = result_of(lane, slot, self.M_DIM)
                if len(C_buf.shape) == 4:
                    C_buf[i, j, row, column] = value
                else:
                    C_buf[i * self.M_DIM + row, j * self.n_dim + column] = value

    def make_mma_load_layout(self, local_buf: Buffer, matrix: str = "A") -> T.Fragment:
        """The layout in which `mma` takes a fragment that holds all steps of A or B."""
        if matrix not in ("A", "B"):
            raise ValueError(f'matrix must be "A" or "B", but is {matrix!r}')
        is_a = matrix == "A"
        tile, tiles = (self._a, self.warp_rows) if is_a else (self._b, self.warp_cols)
        k_is_last = not self.a_transposed if is_a else self.b_transposed

        def place(i: Any, j: Any, copy: Any = 0) -> tuple[Any, Any]:
            line, depth = (i, j) if k_is_last else (j, i)
            lane, slot = tile.place_of(line % tile.lines, depth % tile.depth)
            warp, number = divmod(line // tile.lines, tiles)
            thread = self._thread_at(lane, copy, warp) if is_a else self._thread_at(lane, warp, copy)
            return thread, (depth // tile.depth * tiles + number) * tile.slots + slot

        return T.Fragment(local_buf.shape, place, replicate=self.block_col_warps if is_a else self.block_row_warps)

    def make_mma_store_layout(self, local_buf: Buffer) -> T.Fragment:
        """The layout in which `mma` leaves the result."""

        def place(i: Any, j: Any) -> tuple[Any, Any]:
            lane, slot = place_of_result(i % self.M_DIM, j % self.n_dim, self.M_DIM)
            warp_row, row = divmod(i // self.M_DIM, self.warp_rows)
            warp_column, column = divmod(j // self.n_dim, self.warp_cols)
            tile = row * self.warp_cols + column
            return self._thread_at(lane, warp_column, warp_row), tile * self.local_size_out + slot

        return T.Fragment(local_buf.shape, place)
