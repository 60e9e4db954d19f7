"""The comparison of frameworks from 2017. The files in `runners/` are run, never imported."""
