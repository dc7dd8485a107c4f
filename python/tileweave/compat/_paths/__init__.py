"""TileLang's import paths, where they differ from tileweave's.

Each module lists its names as "module:attribute" in tileweave. "*" has the modules that supply all other names. Any
other `tilelang.x` is `tileweave.x` itself.
"""

from __future__ import annotations

from . import _host, _language, _tensor_cores, _tilescale, _tools, _tvm
from ._listing import Modules

_TABLES = [area.MODULES for area in (_host, _language, _tensor_cores, _tilescale, _tools, _tvm)]

# A module may take names from several tables.
MODULES: Modules = {
    path: {name: place for each in _TABLES for name, place in each.get(path, {}).items()}
    for table in _TABLES
    for path in table
}
