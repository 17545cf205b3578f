"""`refluid run`: what `python` does with its arguments, with the `paddle` alias installed."""

import atexit
import builtins
import os
import runpy
import sys
import zipimport
from importlib.machinery import SourceFileLoader
from types import ModuleType

from refluid.compat.alias import install, is_legacy
from refluid.distributed.ranks import abort, join

_OPTIONS = (
    "--keep-paddle",
    "--legacy",
    "--cpu",
    "--explain",
    "--",
    "--precision=int8",
    "--precision=float32",
)
_OUTDATED = AttributeError, ImportError, TypeError, ValueError  # what removed features raise


def split_options(arguments: list[str]) -> tuple[list[str], list[str]] | None:
    """Our options, and the program with its arguments; None if no program follows them."""
    options, program = [], arguments.copy()
    while program and "--" not in options:
        if program[0] == "--precision":
            program[:2] = ["=".join(program[:2])]
        if program[0] not in _OPTIONS:
            break
        options.append(program.pop(0))
    match program:
        case ["-m" | "-c", _, *_]:
            return options, program
        case [script, *_] if "--" in options or not script.startswith("-"):
            return options, program
    return None


def run(
    program: list[str],
    keep_paddle: bool,
    legacy: bool,
    cpu: bool = False,
    explain: bool = False,
    precision: str | None = None,
) -> None:
    """Run `script ARGS`, `-m module ARGS` or `-c code ARGS` as this process's `__main__`."""
    if precision:
        os.environ["REFLUID_PRECISION"] = precision  # for child processes too
    install(keep_paddle, legacy, cpu)
    if explain:
        from refluid.runtime.explanation import Report

        atexit.register(print, Report(), file=sys.stderr)
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    try:
        join()  # at once, or the other ranks could wait for one that has already ended
        _run_in(main, program)
    except SystemExit as request:
        abort(request.code)
        raise
    except Exception as error:
        traceback = error.__traceback__
        while traceback and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        _add_remedy(error)
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        abort(error)
        sys.exit(1)


def _add_remedy(error: Exception) -> None:
    from refluid.cli.remedies import remedy

    if isinstance(error, _OUTDATED) and (advice := remedy(error, is_legacy())):
        error.add_note(advice)


def _run_in(main: ModuleType, program: list[str]) -> None:
    # The public functions of runpy put the old __main__ back on returning, though the program's
    # threads and exit handlers may still need theirs. This one is what `python -m` itself calls.
    run_module_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    match program:
        case ["-m", module, *arguments]:
            _start(["-m", *arguments], os.getcwd())
            run_module_as_main(module)
        case ["-c", code, *arguments]:
            _start(["-c", *arguments], "")
            exec(compile(code, "<string>", "exec"), vars(main))
        case [script, *_] if os.path.isdir(script) or _is_zip(script):
            _start(program, None)
            sys.path.insert(0, os.path.abspath(script))
            run_module_as_main("__main__", alter_argv=False)
        case [script, *_]:
            _start(program, os.path.dirname(os.path.realpath(script)))
            path = main.__file__ = os.path.abspath(script)
            vars(main).update(__loader__=SourceFileLoader("__main__", path), __cached__=None)
            exec(compile(_read(script), path, "exec"), vars(main))


def _start(arguments: list[str], first_folder: str | None) -> None:
    sys.argv[:] = arguments
    if not sys.flags.safe_path:
        sys.path[:1] = [] if first_folder is None else [first_folder]


def _is_zip(path: str) -> bool:
    try:
        zipimport.zipimporter(path)
    except zipimport.ZipImportError:
        return False
    return True


def _read(script: str) -> bytes:
    try:
        with open(script, "rb") as file:
            return file.read()
    except OSError as error:
        print(f"refluid run: cannot open {script!r}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
