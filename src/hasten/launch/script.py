"""Runs a script or a module as `python` does."""

import builtins
import importlib.machinery
import importlib.util
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

from hasten.base.errors import HastenError

Start = Callable[[], None]


def find_script(name: str, arguments: Sequence[str]) -> Start:
    """`name` is a file, a folder or zip file with a `__main__.py`, or `-` for standard input."""
    path = Path(name).absolute()
    try:
        if name != "-" and (importer := pkgutil.get_importer(str(path))) is not None:
            if importer.find_spec("__main__") is None:
                raise HastenError(
                    f"Cannot run {name!r}: it holds no __main__.py. Name a script in it."
                )
            return lambda: _run_module("__main__", [name, *arguments], str(path))
        source = sys.stdin.buffer.read() if name == "-" else path.read_bytes()
    except OSError as error:
        raise HastenError(
            f"Cannot run {name!r}: {str(error.strerror).lower()}. Check the path."
        ) from None

    def start() -> None:
        file = "<stdin>" if name == "-" else str(path)
        main = _enter(
            [name, *arguments], "" if name == "-" else str(Path(os.path.realpath(path)).parent)
        )
        vars(main).update(__file__=file, __cached__=None)
        if source.startswith(importlib.util.MAGIC_NUMBER):
            main.__loader__ = compiled = importlib.machinery.SourcelessFileLoader("__main__", file)
            code = compiled.get_code("__main__")
        else:
            main.__loader__ = importlib.machinery.SourceFileLoader("__main__", file)
            code = compile(source, file, "exec", dont_inherit=True)
        assert code is not None
        exec(code, vars(main))

    return start


def find_module(name: str, arguments: Sequence[str]) -> Start:
    """Checks what it can without importing any of the user's code."""
    folder, package = str(Path.cwd()), name.partition(".")[0]
    is_here = package and importlib.machinery.PathFinder.find_spec(package, [folder])
    if not is_here and not (package and importlib.util.find_spec(package)):
        raise HastenError(
            f"Cannot run -m {name!r}: there is no such module. Check its name and this folder."
        )
    return lambda: _run_module(name, ["-m", *arguments], folder)


def _run_module(name: str, argv: list[str], folder: str) -> None:
    _enter(argv, folder)
    # The interpreter calls this for -m. The public functions undo `__main__` before threads end.
    runpy._run_module_as_main(name, alter_argv=argv[0] == "-m")  # type: ignore[attr-defined]


def _enter(argv: list[str], folder: str) -> ModuleType:
    sys.argv = argv
    if not sys.flags.safe_path:
        sys.path[0] = folder
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    return main
