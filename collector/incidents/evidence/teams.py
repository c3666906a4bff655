"""The team that owns what failed."""

from enum import IntEnum

import msgspec


class LabelledObject(IntEnum):
    """Where the team's label was found. A later member outranks an earlier one."""

    NAMESPACE, POD, QUEUED_JOB, CONTROLLER = range(4)


class Team(msgspec.Struct, frozen=True, array_like=True):
    name: str
    found_on: LabelledObject
