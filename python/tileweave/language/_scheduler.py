"""The `while` form of a persistent kernel's walk over its tiles."""

from __future__ import annotations

from typing import Any

from .._base._device import get_num_sms
from ._dtypes import DType
from ._math import ceildiv
from ._memory import alloc_var
from ._tracer import builder, error
from ._values import Expr, Node, Variable, VariableValue, assign, node, size

__all__ = ["PersistentTileScheduler"]


class PersistentTileScheduler:
    """Deals a grid of tiles out to `num_workers` blocks, by default one for each SM.

        scheduler.init(block)
        while scheduler.valid():
            ...  # tile (scheduler.m_idx, scheduler.n_idx)
            scheduler.next_tile()

    Tiles are numbered through panels of `swizzle_size` columns, or rows if not `column_major`. A row is `cluster_size`
    tiles high. If it is not `stateful`, it offers only `coord`.
    """

    def __init__(
        self,
        num_m_tiles: Any,
        num_n_tiles: Any,
        num_workers: Any = None,
        swizzle_size: Any = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        self._rows, self._columns = ceildiv(num_m_tiles, cluster_size), num_n_tiles
        self._panel, self._by_column = node(swizzle_size), bool(column_major)
        self.total_tiles = self._rows * self._columns
        self.num_workers = get_num_sms() // cluster_size if num_workers is None else num_workers
        self._state: dict[str, Variable] = {}
        for field in ("m_idx", "n_idx", "linear_idx", "current_iter") if stateful else ():
            self._state[field] = alloc_var("int32").named(f"{name or 'tile'}_{field}")

    def _variable(self, field: str) -> Expr:
        if not self._state:
            raise error("this scheduler was made with stateful=False, so it offers only `coord`")
        return VariableValue(self._state[field])

    @property
    def m_idx(self) -> Expr:
        """The current tile's row among the tiles."""
        return self._variable("m_idx")

    @property
    def n_idx(self) -> Expr:
        """The current tile's column among the tiles."""
        return self._variable("n_idx")

    @property
    def linear_idx(self) -> Expr:
        """The current tile's place in the order of all tiles."""
        return self._variable("linear_idx")

    @property
    def current_iter(self) -> Expr:
        """How many tiles this worker has finished."""
        return self._variable("current_iter")

    def coord(self, tile_id: Any) -> tuple[Any, Any]:
        """The row and column of a tile."""
        rows, columns = node(self._rows), node(self._columns)
        row, column = Node.panel_coordinates(node(tile_id), rows, columns, self._panel, self._by_column)
        return size(row), size(column)

    def init(self, worker: Any) -> None:
        """Goes to the first tile of `worker`."""
        last = DType("int64")(self._rows) * self._columns + self.num_workers
        builder().require(node(last < 2**31), "T.PersistentTileScheduler numbers its tiles in int32, and has too many")
        self._move_to(worker, 0)

    def valid(self) -> Any:
        """Whether there is a current tile."""
        return self.linear_idx < self.total_tiles

    def next_tile(self) -> None:
        """Goes to this worker's next tile."""
        self._move_to(self.linear_idx + self.num_workers, self.current_iter + 1)

    def _move_to(self, tile_id: Any, finished: Any) -> None:
        assign(self.linear_idx, tile_id)
        assign(self.current_iter, finished)
        row, column = self.coord(self.linear_idx)
        assign(self.m_idx, row)
        assign(self.n_idx, column)
