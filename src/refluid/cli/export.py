"""`refluid export`: a saved model as an ONNX file, or any weights for another framework."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from refluid.ir import EnforceNotMet, need

EXAMPLE = "Example: refluid export lac_model/model tagger.onnx"


def export(
    model: Annotated[
        Path,
        typer.Argument(help="A saved model, or a checkpoint.", show_default=False),
    ],
    out: Annotated[Path, typer.Argument(help="The file to write.", show_default=False)],
    outputs: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="Variables to give instead of the model's outputs."),
    ] = None,
) -> None:
    """Write a model as ONNX, or a model's or checkpoint's weights as .safetensors or .npz.

    In ONNX, a LoD input or output x becomes x and x.lengths.
    """
    from refluid.formats.folder import save_file
    from refluid.formats.weights import WRITERS
    from refluid.onnx import export_onnx
    from refluid.runtime.model import find_weights

    names = [name.strip() for each in outputs for name in each.split(",")] if outputs else None
    write = WRITERS.get(out.suffix.lower())
    if write and names:
        _fail("--outputs is for ONNX; a file of weights has no outputs")
    if not (write or find_spec("onnx")):
        _fail('exporting needs the onnx package: pip install "refluid[onnx]"')
    try:
        if write:
            need(weights := find_weights(model), f"{model} holds no arrays")
            save_file(out, lambda file: write(file, weights))
        else:
            export_onnx(model, out, names)
    except (EnforceNotMet, ValueError) as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    print(f"Wrote {out} ({out.stat().st_size:,} bytes).", flush=True)
    print(f"It holds {len(weights)} arrays." if write else _comparison(model, out, names))


def _fail(message: str) -> NoReturn:
    typer.echo(f"refluid: {message}", err=True)
    raise typer.Exit(1)


def _comparison(model: Path, out: Path, outputs: list[str] | None) -> str:
    if not find_spec("onnxruntime"):
        return "Not checked: install onnxruntime to have both engines compared."
    from refluid.onnx.compare import UnfitSample, largest_difference
    from refluid.runtime.model import SavedModel

    try:
        difference = largest_difference(SavedModel.find(model, outputs), out.read_bytes())
    except UnfitSample as error:
        return f"Not checked: the model does not take made-up input. {error}"
    except EnforceNotMet as error:
        _fail(f"{out} was written, but failed its check: {error}")
    return f"Largest difference from ONNX Runtime on sample input: {difference:.3g}"
