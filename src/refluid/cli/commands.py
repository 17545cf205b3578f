"""The commands, their options and their help."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from refluid import __version__
from refluid.cli import export
from refluid.cli.run import run as run_program
from refluid.compat import activation

app = typer.Typer(
    help="PaddlePaddle Fluid 1.8 in pure Python: old programs and models, unchanged and fast.",
    epilog="Example: refluid run train.py --epochs 3",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

KeepPaddle = Annotated[
    bool,
    typer.Option(
        "--keep-paddle", help="Leave an installed Paddle in place; add only paddle.fluid."
    ),
]
Legacy = Annotated[
    bool,
    typer.Option(
        "--legacy", help="Put back what Python, NumPy and other libraries have removed since 2020."
    ),
]
Cpu = Annotated[
    bool, typer.Option("--cpu", help="Run a script that is set for a GPU: it sees one, the CPU.")
]


class Precision(StrEnum):
    float32 = "float32"
    int8 = "int8"


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"refluid {__version__}")
        raise typer.Exit


@contextmanager
def _reporting_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        typer.echo(f"refluid: {error}", err=True)
        raise typer.Exit(1) from None


@contextmanager
def _reporting_bad_files() -> Iterator[None]:
    """Names from files may hold anything, even what the terminal cannot encode."""
    from refluid.cli.summary import printable
    from refluid.ir import EnforceNotMet

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (EnforceNotMet, OSError) as error:
        typer.echo("\n".join(map(printable, f"refluid: {error}".splitlines())), err=True)
        raise typer.Exit(1) from None


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """The options that come before a command."""


@app.command(
    epilog="Examples: refluid run train.py --epochs 3; refluid run -m jieba.posseg",
    context_settings={"allow_interspersed_args": False},
)
def run(
    program: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT | -m MODULE | -c CODE [ARGS]...", show_default=False),
    ],
    keep_paddle: KeepPaddle = False,
    legacy: Legacy = False,
    cpu: Cpu = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="At the end, show each graph and each kernel chosen.")
    ] = False,
    precision: Annotated[
        Precision | None, typer.Option(help="With int8, programs that do not train run in 8 bits.")
    ] = None,
) -> None:
    """Run a program as python would, with `import paddle.fluid` finding refluid."""
    run_program(program, keep_paddle, legacy, cpu, explain, precision)


app.command(epilog=export.EXAMPLE)(export.export)


@app.command(epilog="Example: refluid activate --legacy && python train.py")
def activate(keep_paddle: KeepPaddle = False, legacy: Legacy = False, cpu: Cpu = False) -> None:
    """Make `import paddle.fluid` find refluid in every program of this virtual environment."""
    with _reporting_os_errors():
        path = activation.activate(keep_paddle, legacy, cpu)
    name = "paddle.fluid" if keep_paddle else "paddle"
    print(f"`import {name}` finds refluid in this environment (through {path}).")
    print("Undo that with `refluid deactivate`.")


@app.command(epilog="Example: refluid deactivate")
def deactivate() -> None:
    """Undo `refluid activate`."""
    with _reporting_os_errors():
        was_active = activation.deactivate()
    print("refluid is deactivated." if was_active else "refluid was not activated here.")


@app.command(epilog="Example: refluid inspect lac_model --graph lac.svg")
def inspect(
    model: Annotated[Path, typer.Argument(help="A saved model, or a checkpoint.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    graph: Annotated[
        Path | None, typer.Option(metavar="OUT.svg", help="Draw the network in this file.")
    ] = None,
    variables: Annotated[
        bool, typer.Option("--variables", help="List every variable and parameter.")
    ] = False,
) -> None:
    """Show a saved model's inputs, outputs, operators and parameters, or a checkpoint's arrays.

    Exits with 1 if the model cannot run.
    """
    from refluid.cli.drawing import draw
    from refluid.cli.summary import as_text, summarize, summarize_weights
    from refluid.formats.folder import save_file
    from refluid.formats.layout import find_program
    from refluid.runtime.model import bare_weights, read_unverified

    if graph and graph.suffix.lower() != ".svg":
        raise typer.BadParameter("the drawing is SVG; end its name in .svg", param_hint="--graph")
    with _reporting_bad_files():
        if not graph and (files := bare_weights(model)):
            summary = summarize_weights(files)
        else:
            program = read_unverified(file := find_program(model))
            summary = summarize(program, file)
        if graph:
            picture = draw(program)
            save_file(graph, lambda out: out.write(picture))
    print(json.dumps(summary, indent=2) if as_json else as_text(summary, variables))
    raise typer.Exit(1 if summary.get("problem") else 0)


@app.command(epilog="Example: refluid explain lac_model --batch 64")
def explain(
    model: Annotated[Path, typer.Argument(help="A model's folder, program file or prefix.")],
    batch: Annotated[
        int, typer.Option(min=1, max=4096, help="Rows or sequences of made-up input.")
    ] = 1,
    passes: Annotated[
        bool, typer.Option("--passes", help="Show the graph after each pass.")
    ] = False,
) -> None:
    """Show a saved model's optimised graph, each kernel chosen, and why any took a slow path."""
    from refluid.cli.explain import explain_model

    with _reporting_bad_files():
        print(explain_model(model, batch, passes))


@app.command(epilog="Example: refluid bench bert_model --batch 8 --length 128")
def bench(
    model: Annotated[Path, typer.Argument(help="A model's folder, program file or prefix.")],
    inputs: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.npz", help="An array for each input, and NAME.lengths for a LoD."
        ),
    ] = None,
    batch: Annotated[
        int, typer.Option(min=1, max=4096, help="Rows or sequences of made-up input.")
    ] = 1,
    length: Annotated[
        int, typer.Option(min=1, max=4096, help="Of its sequences, and of any size left open.")
    ] = 64,
    seconds: Annotated[float, typer.Option(min=0, max=600, help="Spent on each precision.")] = 2.0,
) -> None:
    """Time a saved model in float32 and in 8 bits: how far they differ, and where the time goes."""
    from refluid.cli.bench import bench_model

    with _reporting_bad_files():
        print(bench_model(model, inputs, batch, length, seconds))


@app.command(epilog="Example: refluid check train.py src/")
def check(
    paths: Annotated[list[Path], typer.Argument(help="Scripts, notebooks or source trees.")],
) -> None:
    """List what would stop some code from running on refluid. The code is not run.

    Exits with 1 if refluid lacks a name, a module that an import needs is not installed, or a
    file cannot be read.
    """
    from refluid.cli.check import check as check_sources

    with _reporting_bad_files():
        report = check_sources(paths)
    print(report)
    raise typer.Exit(report.failed)


@app.command(epilog="Example: refluid demo wherearethespaces --out my_model")
def demo(
    sentence: Annotated[
        str | None, typer.Argument(help="Text to cut into words.", show_default=False)
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder to save the model in.")] = Path(
        "demo_model"
    ),
) -> None:
    """Train, save and serve a tagger that puts the spaces back into English. No download."""
    from refluid.cli.demo import EXAMPLE, run_demo

    with _reporting_os_errors():
        out.mkdir(parents=True, exist_ok=True)  # a bad path should fail before the training
        run_demo(EXAMPLE if sentence is None else sentence, out)


@app.command(epilog="Example, in a Dockerfile: RUN pip install refluid && refluid warmup")
def warmup() -> None:
    """Compile the tuned kernels for this processor, so that no later run has to wait for that."""
    from refluid.backends.cpu.warm_up import warm_up

    print(f"{warm_up()} kernels are compiled and cached.")
