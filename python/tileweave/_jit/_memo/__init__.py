"""Remembering what a Python function gave, for as long as all that it reads stays the same.

`_names` finds the names in a function's bytecode. `_walk` follows them to values, and notes each with one of the
`_guards`. A `Snapshot` is the outcome, and a `Memo` keeps results under snapshots.
"""

from ._guards import Attribute, environment_variable
from ._keys import argument_key, call_key
from ._names import names_in
from ._snapshot import Snapshot
from ._table import Memo
from ._walk import MEMBERS

__all__ = ["MEMBERS", "Attribute", "Memo", "Snapshot", "argument_key", "call_key", "environment_variable", "names_in"]
