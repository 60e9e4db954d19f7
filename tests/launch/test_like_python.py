"""Whatever `python` does with these, `hasten run` has to do."""

import signal
import sys
import zipapp

import pytest
from support.commands import HASTEN, finished, outcome

SHOW = """
    import pickle, sys
    class Own: pass
    print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
    print(sorted(globals()), type(pickle.loads(pickle.dumps(Own()))), sys.stdin.read())
"""
SCRIPTS = {
    "exit code": "raise SystemExit(7)",
    "exit message": "import sys; sys.exit('no data')",
    "exception": "def f(): 1 / 0\ntry: f()\nexcept Exception as e: raise KeyError(3) from e",
    "syntax error": "print('never')\nx = (1,",
    "own hook": "import sys\nsys.excepthook = lambda *what: print('hooked', what[1])\n1 / 0",
    "atexit": "import atexit; atexit.register(lambda: print(late)); late = 5",
    "thread": "import threading; threading.Timer(0.2, lambda: print(__name__)).start()",
    "closed streams": "import sys; sys.stdout.close(); sys.stderr.close()",
    "no framework": "import sys; print({'jax', 'keras', 'numpy', 'llvmlite'} & set(sys.modules))",
    "warning": "import warnings; warnings.warn('old', DeprecationWarning)",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(name, folder):
    folder.write("train.py", SCRIPTS[name])
    assert outcome(folder.hasten("train.py")) == outcome(folder.python("train.py"))


@pytest.mark.parametrize(
    "target",
    [
        ["pack/my train.py"],
        ["link.py"],
        ["-m", "pack.tool"],
        ["-m", "pack"],
        ["pack"],
        ["pack.zip"],
    ],
    ids=" ".join,
)
def test_arguments_path_main_and_input(target, folder):
    for name in ("my train.py", "tool.py", "__main__.py"):
        folder.write(f"pack/{name}", SHOW)
    (folder.path / "link.py").symlink_to("pack/tool.py")
    zipapp.create_archive(folder.path / "pack", folder.path / "pack.zip")
    words = [*target, "--device", "gpu", "--help", "--", "-m", "$(x) é", ""]

    expected = folder.python(*words, stdin="typed")

    assert expected.returncode == 0
    assert outcome(folder.hasten(*words, stdin="typed")) == outcome(expected)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(method, folder):
    folder.write(
        "train.py",
        f"""
        import multiprocessing
        def square(x): return x * x
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                print(pool.map(square, range(4)))
        """,
    )
    assert outcome(folder.hasten("train.py")) == (0, "[0, 1, 4, 9]\n", "")


def test_ctrl_c(folder):
    folder.write("train.py", "import time; print(flush=True); time.sleep(200)")

    def interrupted(*command):
        process = folder.start(*command, "train.py")
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        done = finished(process)
        return done.returncode, done.stderr.splitlines()[:2], done.stderr.splitlines()[-1]

    assert interrupted(HASTEN, "run") == interrupted(sys.executable)
