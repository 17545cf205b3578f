"""Weights by name, with no program: read from any checkpoint, and written for other tools."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from refluid.formats.damage import CHECKPOINT, TENSORS, DamagedFile
from refluid.formats.folder import Snapshot, list_files, load_files
from refluid.formats.layout import kind_of_file
from refluid.formats.pickles import read_state
from refluid.formats.tensors import read_unnamed
from refluid.ir import need
from refluid.values import Array

Weights = dict[str, Array]
CHECKPOINT_SUFFIXES = ".pdparams", ".pdopt"
_SLICED = "UnpackBigParamInfor@@"  # `paddle.save` cuts an array of over 1 GB into flat pieces
_MOST_ENTRIES = 1_000_000  # a pickle can list one container many times over


def weight_files(path: Path) -> list[Path]:
    """Those that hold weights, of a file, a checkpoint's prefix, or the files in a folder."""
    if path.is_dir():
        files = [path / name for name in list_files(path) if "/" not in name]
    elif path.exists():
        files = [path]
    else:
        files = [file for s in CHECKPOINT_SUFFIXES if (file := Path(f"{path}{s}")).exists()][:1]
    return [
        file
        for file in files
        if file.suffix in CHECKPOINT_SUFFIXES or kind_of_file(file) in (CHECKPOINT, TENSORS)
    ]


def read_weights(files: list[Path]) -> Weights:
    """Nested keys are joined by dots. Of several checkpoints, each name begins with its file's."""

    def read(snapshot: Snapshot) -> Weights:
        weights: Weights = {}
        for path in files:
            with snapshot.open(path.parent, path.name) as file:
                if kind_of_file(path) == TENSORS:
                    arrays = [tensor.data for tensor in read_unnamed(file, str(path))]
                    contents, keys = arrays[0] if len(arrays) == 1 else arrays, [path.name]
                else:
                    contents = read_state(file, str(path), any_type=True)
                    keys = [path.name] * (len(files) > 1 or not isinstance(contents, dict))
            for count, (name, value) in enumerate(_entries(contents, keys)):
                need(count < _MOST_ENTRIES, f"{path} has more than {_MOST_ENTRIES:,} entries")
                if isinstance(value, np.ndarray):
                    need(
                        name not in weights, f"{path} has two arrays whose keys both give {name!r}"
                    )
                    weights[name] = value
        return weights

    return load_files(read)


def _entries(value: Any, keys: list[str]) -> Iterator[tuple[str, Any]]:
    match value:
        case tuple([str(), np.ndarray() as array]):  # a tensor of `paddle.save`, with its name
            value = array
    yield ".".join(keys), value
    if isinstance(value, dict | list | tuple):
        for key, item in _joined(value).items() if isinstance(value, dict) else enumerate(value):
            yield from _entries(item, [*keys, str(key)])


def _joined(state: dict[Any, Any]) -> dict[Any, Any]:
    state = state.copy()
    try:
        for name, how in state.pop(_SLICED, {}).items():
            pieces = [state.pop(piece) for piece in how["slices"]]
            state[name] = np.concatenate(pieces).reshape(how["OriginShape"])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise DamagedFile(f"the checkpoint lacks pieces that its {_SLICED!r} lists") from None
    return state


def write_npz(file: IO[bytes], weights: Mapping[str, Array]) -> None:
    """`numpy.savez` would take the names "file" and "allow_pickle" for its own arguments."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in weights.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def write_safetensors(file: IO[bytes], weights: Mapping[str, Array]) -> None:
    """The header's length, the header, and then the data, widest first so that each is aligned."""
    ordered, header, end = sorted(weights.items(), key=lambda item: -item[1].itemsize), {}, 0
    for name, array in ordered:
        need(array.dtype.kind != "c", f"{name!r} is complex; write an .npz file instead")
        dtype = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        offsets = [end, end := end + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, array in ordered:
        file.write(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())


WRITERS = {".npz": write_npz, ".safetensors": write_safetensors}
