"""The magics of Colab's notebooks, in any IPython shell."""

import re
from typing import Any

from hasten.legacy.record import note

# One command of a shell line, up to the next `;` or `&&`.
_INSTALL = re.compile(
    r"(?:^|(?<=[;&|]))\s*(?:sudo\s+)?(?:\S+\s+-m\s+|uv\s+)?\S*(?:pip[\d.]*|conda)\s+(?:-\S+\s+)*"
    r"(?:un)?install\b(?:[^;&]|(?<=>)&|&(?=>))*"
)
_SKIPPED = "installing packages is skipped: the notebook runs with those that are here"


def adapt(shell: Any) -> None:
    system = shell.system

    def without_installing(command: str) -> Any:
        rest, skipped = _INSTALL.subn(" true ", command)
        if skipped:
            note(_SKIPPED)
        return system(rest)

    shell.system = without_installing
    for name in ("pip", "conda"):
        shell.register_magic_function(
            lambda line, name=name: shell.system(f"{name} {line}"), "line", name
        )
    shell.register_magic_function(
        lambda line: note("%tensorflow_version only tells the era"), "line", "tensorflow_version"
    )
