"""Errors that are the user's to fix."""


class HastenError(Exception):
    """Its message names a cause and a fix, and is shown without a traceback."""


def size_text(size: float) -> str:
    for unit in ("kB", "MB", "GB"):
        size /= 1000
        if size < 1000:
            return f"{size:.1f} {unit}"
    return f"{size / 1000:,.1f} TB"
