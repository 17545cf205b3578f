"""Saved models as ONNX files. This package needs the extra `refluid[onnx]`."""

from collections.abc import Iterable
from os import PathLike

from refluid.formats.folder import save_file
from refluid.runtime.model import SavedModel


def export_onnx(
    model: str | PathLike[str], path: str | PathLike[str], outputs: Iterable[str] | None = None
) -> None:
    """Write the inference model that is saved at `model` to `path`, in standard ONNX operators.

    A LoD input or output `x` becomes `x`, its rows, and `x.lengths`. If some operators cannot be
    exported, a NotImplementedError names them and nothing is written. `outputs` names other
    variables to give than its own.
    """
    from refluid.onnx.convert import convert  # `help(refluid)` must work without the extra

    contents = convert(SavedModel.find(model, outputs)).SerializeToString()
    save_file(path, lambda file: file.write(contents))
