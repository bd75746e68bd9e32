"""The protocols' names, apart from their code so that the command line lists them without loading NumPy."""

from enum import StrEnum


class ProtocolName(StrEnum):
    GIVEN = "given"
    FIRST = "first"
    RANDOM = "random"
    LEAVE_ONE_OUT = "leave-one-out"
    OPEN_SET = "open-set"
