"""What programs read off TileLang's objects. Importing this package adds it to tileweave's own classes."""

from . import _callbacks, _functions, _kernels, _layouts, _prim_funcs, _types

__all__ = ["_callbacks", "_functions", "_kernels", "_layouts", "_prim_funcs", "_types"]
