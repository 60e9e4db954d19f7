import contextlib
import os
import subprocess

import pytest
from support.commands import HASTEN, REPOSITORY, finished

from hasten.base.errors import HastenError
from hasten.base.settings import Settings
from hasten.base.settings_file import Saved, SettingsFile

SAMPLE = (REPOSITORY / "tests/samples/settings-1.toml").read_text()
DAMAGE = {
    "it is not TOML": b"version = 1\ndevice = cpu\n",
    "it is not UTF-8": b"\x80\x81",
    "lacks the line `version = 1`": b"",
    "is of version 2": b"version = 2\n[device]\n",
    "its device is missing": b"version = 1\n",
    "its device is 'gpu'": b'version = 1\ndevice = "gpu"\n',
    "its device is 0": b"version = 1\ndevice = 0\n",
    "it has 'devcie'": b'version = 1\ndevcie = "cpu"\n',
}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("HASTEN_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))  # No drivers, to keep `setup` short.
    return SettingsFile.of_user()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_is_read_as_any_editor_saves_it(encoding, file):
    file.path.write_text(SAMPLE, encoding, newline="\r\n")
    assert file.read() == Saved("cuda:0", "Tesla T4")


def test_what_is_written_is_version_1(file):
    file.write(Saved("cuda:0", "Tesla T4"))
    assert file.path.read_text() == SAMPLE
    file.write(awkward := Saved("opencl:0", 'Radeon™ "Pro" \\'))
    assert file.read() == awkward


def test_flag_beats_environment_beats_file(file, monkeypatch):
    assert Settings.choose().device == "auto"
    file.write(Saved("cpu"))
    assert Settings.choose().device == "cpu"
    monkeypatch.setenv("HASTEN_DEVICE", "xla")
    assert Settings.choose().device == "xla"
    file.path.write_text("damaged")
    assert Settings.choose(device=" CUDA:1").device == "cuda:1"


@pytest.mark.parametrize("words", DAMAGE)
def test_damage_is_named_with_the_file_and_the_fix(words, file):
    file.path.write_bytes(DAMAGE[words])
    with pytest.raises(HastenError) as refusal:
        Settings.choose()
    assert all(each in str(refusal.value) for each in (words, str(file.path), "`hasten setup`"))


def test_a_saved_device_that_is_gone_gets_one_line(file, folder):
    file.write(Saved("rocm:63", "AMD Navi 31"))
    folder.write("train.py", "print('started')")
    done = folder.hasten("train.py")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert all(each in line for each in ("rocm:63", str(file.path), "`hasten setup`"))


def test_a_saved_engine_gives_way_to_another_back_end(file, folder):
    file.write(Saved("cpu"))
    folder.write("train.py", "print('started')")
    assert folder.hasten("--backend", "torch", "train.py").stdout == "started\n"


def test_setup_without_a_terminal_says_how_to_go_on(file, folder):
    done = folder.run(HASTEN, "setup")
    assert (done.returncode, "--yes" in done.stderr, file.read()) == (2, True, None)


def test_setup_saves_the_fastest_over_a_damaged_file(file, folder):
    file.path.write_text("damaged")
    done = folder.run(HASTEN, "setup", "--yes")
    assert done.returncode == 0, done.stderr
    assert f"\n{file.read().device} is the fastest" in done.stdout


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="this system has no pseudo-terminals")
def test_setup_asks_until_it_gets_a_name(file):
    keyboard, terminal = os.openpty()
    with contextlib.closing(os.fdopen(keyboard, "wb", 0)) as keys, os.fdopen(terminal) as stdin:
        keys.write(b"fastest\nauto\n")
        process = subprocess.Popen(
            [HASTEN, "setup"], stdin=stdin, stdout=subprocess.PIPE, text=True
        )
        assert "Type one of those names" in finished(process, None).stdout
    assert file.read() == Saved("auto")
