"""Which kind of parameter server scripts are to expect."""


def is_transpiler() -> bool:
    """True: there is no PSLib."""
    return True
