"""Saved models as ONNX files. This package needs the extra `refluid[onnx]`."""

from os import PathLike

from refluid.formats.folder import save_file
from refluid.runtime.model import SavedModel


def export_onnx(model: str | PathLike[str], path: str | PathLike[str]) -> None:
    """Write the inference model that is saved at `model` to `path`, in standard ONNX operators.

    A LoD input or output `x` becomes `x`, its rows, and `x.lengths`. If some operators cannot be
    exported, a NotImplementedError names them and nothing is written.
    """
    from refluid.onnx.convert import convert  # `help(refluid)` must work without the extra

    contents = convert(SavedModel.find(model)).SerializeToString()
    save_file(path, lambda file: file.write(contents))
