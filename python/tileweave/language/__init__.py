"""The kernel language, imported as `T`. Each module lists the names that it contributes."""

import re as _re
import typing as _typing

from ._accesses import *
from ._atomics import *
from ._blackwell import *
from ._block_scales import *
from ._clusters import *
from ._control import *
from ._debug import *
from ._dtypes import *
from ._eager import *
from ._gemms import *
from ._hints import *
from ._launch import *
from ._layouts import *
from ._manual import *
from ._math import *
from ._memory import *
from ._mma import *
from ._multimem import *
from ._parameters import *
from ._program import *
from ._reductions import *
from ._remote import *
from ._scales import *
from ._scheduler import *
from ._shmem import *
from ._sorting import *
from ._threads import *
from ._tiles import *
from ._type_names import *
from ._written_schedules import *

if not _typing.TYPE_CHECKING:  # A type checker follows the imports instead.
    __all__ = [name for name in dir() if not _re.fullmatch(r"_[^_].*|__.*__", name)]


def __getattr__(name: str) -> _typing.Any:
    """Finds vector types such as `float32x4`, and TileLang's other spellings."""
    from ._spellings import look_up

    return look_up(name, globals())
