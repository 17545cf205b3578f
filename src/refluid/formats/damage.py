"""Errors for files that are not what they should be."""

import re
from fnmatch import fnmatchcase

from refluid.ir import EnforceNotMet

HEAD_BYTES = 512
"""How much of a file's beginning `explain` wants."""

# The names that people give to a model's files, in order of preference.
PROGRAM_FILES = ["__model__", "*.pdmodel", "model", "__model_combined__", "model.pb", "*.model"]
PARAMS_FILES = ["__params__", "params", "__params_combined__", "__variables__", "weights"]
PARAMS_FILES += ["*.pdiparams", "*.params"]

CHECKPOINT, PROGRAM, TENSORS = "a checkpoint", "a Fluid program", "tensor data"
_NEEDS_NETWORK = "It holds parameters alone, with no network to run: build that with its script"
_AS_MODEL = "give it as the model's file, and leave it out of the parameters"
_FIRST_BLOCK = rb"(?s)\n.{1,5}\x08\x00\x10\xff{9}\x01"
_UNPACK = "unpack it, and load what is inside"
_IMPOSTORS = [  # how a file starts, what it is then, and the remedy
    (rb"\Z", "empty", "copy or download it again"),
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"),
    (rb"(\.\./)*(\.git|/annex)/", "a git-annex pointer", "fetch the real file: `git annex get`"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)",
        "a web page",
        "the download gave a page in place of the file; fetch it again from a direct link",
    ),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh[1-9]", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ", "an xz archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a", "a RAR archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a zstd archive", _UNPACK),
    (rb"(?s).{257}ustar", "a tar archive", _UNPACK),
    (rb"\x93NUMPY", "a NumPy file", "read it with numpy.load"),
    (rb'(?s).{0,50}"base_code"', PROGRAM, _AS_MODEL),
    (rb'\s*\{\s*"', "JSON", "a model's JSON program is the file that Paddle 3 saved"),
    (rb"\x00{64,}\Z", "filled with zero bytes", "copy or download it again"),
    (rb"\x89HDF", "an HDF5 file", "read it with h5py"),
    (rb"\x80\x02\x8a\x0al\xfc", "a PyTorch file", "read it with torch.load"),
    (rb'(?s).{4}\x00{4}\{"', "a safetensors file", "read it with the safetensors package"),
    # Sound files of Fluid's, each in the place of another.
    (
        rb"(?s)\x80[\x02-\x05](\x95.{8})?([]}]|(c|\x8c.)(collections|numpy))",
        CHECKPOINT,
        f"\n{_NEEDS_NETWORK}, and give this file's own path to fluid.load, "
        "fluid.load_program_state or fluid.load_dygraph",
    ),
    (
        rb"(?s)\x00{4}(\x00{12}.\x00{3}\x08|[\x01-\x03]\x00{7})",
        TENSORS,
        f"\n{_NEEDS_NETWORK} and use fluid.io.load_persistables, or give the program file that "
        "was saved with it",
    ),
    (
        _FIRST_BLOCK + rb"\x1a.{1,2}\n.[ -~]+\x10[\x01-\x09]",  # a variable's kind was a number
        "a program from before March 2018",
        "\nIts layout is one that Fluid 1.8 cannot read either. The parameters beside it are still "
        "good: build the network with its script, and load them with fluid.io.load_params",
    ),
    (_FIRST_BLOCK, PROGRAM, _AS_MODEL),
    (
        rb"(?!\(d|\s*\Z)(?=.*\n)[^\x00-\x08\x0e-\x1f]*\Z",  # `(d` starts a pickle that is text
        "a text file",
        "if it only lies beside the model, move it away, or name the files or variables to load",
    ),
]


# Fluid's loaders raise different classes for one fault, so each of these is all of them.
class DamagedFile(EnforceNotMet, ValueError, RuntimeError):
    """A file cannot be read as what it should be."""


class MissingFile(EnforceNotMet, FileNotFoundError, ValueError):
    """A file or its folder is not there."""


class Mismatch(EnforceNotMet, RuntimeError, AssertionError):
    """Saved values do not fit the program."""


class Unsupported(ValueError):
    """A file is well formed, but holds something that refluid does not read."""


def in_context(where: str, error: Exception) -> ValueError:
    """The same cause, with a note of where in a file it was found."""
    return (Unsupported if isinstance(error, Unsupported) else ValueError)(f"{where}, {error}")


def explain(source: str, expected: str, head: bytes, cause: object) -> str:
    """The message for a file that failed to parse: what it is instead, or else the cause."""
    if isinstance(cause, Unsupported):
        return f"refluid cannot read {source} as {expected}: {cause}"
    return impostor(source, expected, head) or (
        f"cannot read {source} as {expected}: {cause}.\n"
        "The file is damaged, cut short or of another kind; copy or download it again."
    )


def kind_of(head: bytes) -> str | None:
    """What a file is, by its beginning."""
    return next((what for start, what, _ in _IMPOSTORS if re.match(start, head)), None)


def impostor(source: str, expected: str, head: bytes) -> str | None:
    """The message for a file whose beginning shows it to be something else, if it does."""
    for start, what, remedy in _IMPOSTORS:
        if re.match(start, head):
            joint = "." if remedy.startswith("\n") else "; "
            return (
                None if what == expected else f"{source} is {what}, not {expected}{joint}{remedy}"
            )
    return None


def explain_absence(name: str, present: list[str]) -> str:
    """Why a folder that holds these files may lack the named one, and what to do."""

    def first(patterns: list[str], names: list[str]) -> str | None:
        return next((name for p in patterns for name in names if fnmatchcase(name, p)), None)

    holds = f"The folder holds {present!r:.300}"
    if first(PROGRAM_FILES, [name]):
        if program := first(PROGRAM_FILES, present):
            return f"the program seems to be in {program!r}; give that as the model's file name"
        return f"the model is incomplete; parameters alone need their network's script.\n{holds}"
    if first(PARAMS_FILES, [name]):
        return f"it would hold all the parameters; copy it here, or correct its name.\n{holds}"
    if combined := first(PARAMS_FILES, present):
        return f"all parameters seem to be in {combined!r}; give that as the parameters' file name"
    if checkpoint := first(["*.pdparams"], present):
        return f"the parameters seem to be in {checkpoint!r}; give its path to fluid.load"
    return (
        "the folder is incomplete, or holds another model. If the parameters were saved in one "
        f"combined file, that file must be here, and its name be given.\n{holds}"
    )
