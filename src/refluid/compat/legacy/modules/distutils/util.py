"""`distutils.util`."""

_TRUTH = {
    **dict.fromkeys(["y", "yes", "t", "true", "on", "1"], 1),
    **dict.fromkeys(["n", "no", "f", "false", "off", "0"], 0),
}


def strtobool(val: str) -> int:
    """1 for a word that means yes, and 0 for one that means no."""
    if val.lower() not in _TRUTH:
        raise ValueError(f"invalid truth value {val!r}")
    return _TRUTH[val.lower()]
