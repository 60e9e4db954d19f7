"""Programs that run on the other machine, before hasten is installed there.

Each stands alone, on the standard library of Python 3.8.
"""
