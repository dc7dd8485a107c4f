"""Adding members to a class from outside."""

from __future__ import annotations


def added_to_base(members: type) -> type:
    """Gives the public members of a class to its base. It is written as a subclass so that `self` has a type."""
    for name, member in vars(members).items():
        if not name.startswith("_"):
            setattr(members.__bases__[0], name, member)
    return members
