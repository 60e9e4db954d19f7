"""`hasten run`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hasten.base.errors import HastenError
from hasten.base.settings import BACKENDS, ERAS, PRECISIONS, Settings


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a Keras script, faster",
        description="Run a script as python would, with its Keras models on the fastest engine.",
        usage="hasten run [OPTIONS] (SCRIPT.py | NOTEBOOK.ipynb | -m MODULE) [ARGS ...]",
    )
    parser.add_argument(
        "--device",
        metavar="D",
        help="auto, cpu (hasten's own kernels), xla (stock JAX) or a name from `hasten devices` "
        "(default: HASTEN_DEVICE, then what `hasten setup` saved, then auto)",
    )
    parser.add_argument(
        "--precision",
        metavar="P",
        help=f"{' or '.join(PRECISIONS)}, which turns on mixed precision (default: float32)",
    )
    parser.add_argument(
        "--backend",
        metavar="B",
        help=f"Keras's back end: {', '.join(BACKENDS)} (default: what the script needs)",
    )
    parser.add_argument(
        "--era",
        metavar="E",
        help=f"whose defaults the script expects: {', '.join(ERAS)} (default: what it shows)",
    )
    parser.add_argument(
        "--data-dir", metavar="DIR", help="serve keras.datasets and tfds from NAME.npz files here"
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="fail if a convolution, a matrix product or a whole step falls back",
    )
    parser.add_argument("--report", metavar="FILE", help="write what each fit did, as JSON")
    parser.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m"
    )
    parser.add_argument(
        "script", nargs=argparse.REMAINDER, help="the script, then its own arguments"
    )
    parser.set_defaults(prepare=prepare)


def prepare(args: argparse.Namespace) -> Callable[[], int]:
    """Check everything that can be checked, and return the function that runs the script."""
    from hasten.base.report import ReportFile  # Imported late to keep --help quick.
    from hasten.launch.failures import run_showing_failures
    from hasten.launch.process import take_part
    from hasten.launch.script import find_module, find_script

    settings = Settings.choose(**vars(args))
    words = [*(args.module or ()), *args.script]
    name, *arguments = words[words[:1] == ["--"] :] or [None]
    if name is None:
        raise HastenError(
            "Name a script to run, as in `hasten run train.py`, or a module after -m."
        )
    target = (find_script if args.module is None else find_module)(name, arguments)
    report = None if args.report is None else ReportFile.at(args.report)
    if report is not None and (
        report.path == Path(name).resolve() or report.path.suffix in (".py", ".ipynb")
    ):
        raise HastenError(
            f"The report would overwrite {args.report!r}. Give --report a .json file."
        )
    take_part(settings, target.entry, report)

    def run() -> int:
        kept = [
            f"--{key.replace('_', '-')}={getattr(args, key)}"
            for key in ("precision", "era", "data_dir", "report")
            if getattr(args, key)
        ]
        run_showing_failures(target, [*kept, *["-m"] * (args.module is not None), name, *arguments])
        return 0

    return run
