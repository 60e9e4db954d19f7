"""The names that NumPy has dropped, for old scripts."""

from typing import Any

from hasten.base.patching import wrap
from hasten.legacy import places
from hasten.legacy.names.tables import pairs
from hasten.legacy.record import is_old, note

_BUILTINS = {"float": float, "int": int, "complex": complex, "object": object, "str": str}
_RENAMED = pairs(
    """Inf=inf Infinity=inf infty=inf NaN=nan NAN=nan float_=float64 unicode_=str_ string_=bytes_
    product=prod cumproduct=cumprod alltrue=all sometrue=any round_=round trapz=trapezoid"""
)


def install(numpy: Any) -> None:
    def attribute(original: Any, name: str) -> Any:
        if (name in _BUILTINS or name in _RENAMED) and is_old() and places.is_called_by_script():
            note(f"np.{name} is {f'np.{_RENAMED[name]}' if name in _RENAMED else name}")
            return _BUILTINS.get(name) or getattr(numpy, _RENAMED[name])
        return original(name)

    wrap(numpy, "__getattr__", attribute)
