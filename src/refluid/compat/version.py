"""`paddle.version`: the release of Fluid that refluid stands in for."""

full_version = "1.8.5"
major, minor, patch = full_version.split(".")
rc = "0"
istaged = True
commit = "8e1712a71057e3ca06a2927ceec51c18cb171fdc"
with_mkl = "OFF"


def show() -> None:
    """Print the parts of the version, one to a line."""
    for part in ("full_version", "major", "minor", "patch", "rc"):
        print(f"{part}: {globals()[part]}")


def mkl() -> str:
    """Whether Intel's MKL is in use: "OFF"."""
    return with_mkl
