"""`refluid export`: a saved model as an ONNX file, checked against ONNX Runtime."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from refluid.ir import EnforceNotMet

EXAMPLE = "Example: refluid export lac_model/model tagger.onnx"


def export(
    model: Annotated[
        Path,
        typer.Argument(help="A saved model's folder, or its prefix.", show_default=False),
    ],
    out: Annotated[Path, typer.Argument(help="The file to write.", show_default=False)],
) -> None:
    """Write a saved model as ONNX. A LoD input or output x becomes x and x.lengths."""
    if not find_spec("onnx"):
        _fail("exporting needs the onnx package: pip install 'refluid[onnx]'")
    from refluid.onnx import export_onnx

    try:
        export_onnx(model, out)
    except (EnforceNotMet, ValueError) as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    print(f"Wrote {out} ({out.stat().st_size:,} bytes).", flush=True)
    print(_comparison(model, out))


def _fail(message: str) -> NoReturn:
    typer.echo(f"refluid: {message}", err=True)
    raise typer.Exit(1)


def _comparison(model: Path, out: Path) -> str:
    if not find_spec("onnxruntime"):
        return "Not checked: install onnxruntime to have both engines compared."
    from refluid.onnx.compare import UnfitSample, largest_difference
    from refluid.runtime.model import SavedModel

    try:
        difference = largest_difference(SavedModel.find(model), out.read_bytes())
    except UnfitSample as error:
        return f"Not checked: the model does not take made-up input. {error}"
    except EnforceNotMet as error:
        _fail(f"{out} was written, but failed its check: {error}")
    return f"Largest difference from ONNX Runtime on sample input: {difference:.3g}"
