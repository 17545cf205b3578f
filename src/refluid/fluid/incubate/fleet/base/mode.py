"""The kinds of fleet."""

__all__ = ["Mode"]


class Mode:
    """What a fleet was written for."""

    TRANSPILER, PSLIB, COLLECTIVE = 1, 2, 3
