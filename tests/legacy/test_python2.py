import pytest

SCRIPT = """# coding: {coding}
import cPickle, sys
from parts import helper
sizes = {{'a': 7}}
for key, size in sizes.iteritems():
\tif sizes.has_key(key):
                print key, size / 2, size / 2., -size / 2, `size`, 010, 5L
\tsize /= 2
try:
    raise ValueError, 'old'
except ValueError, error:
    print >> sys.stdout, error, size, range(2) + map(abs, [-3]), reduce(max, xrange(4)),
print u'数字', helper.half(5), helper.exact.half(5), cPickle.loads(cPickle.dumps(1))
"""
OUTPUT = "a 3 3.5 -4 7 8 5\nold 3 [0, 1, 3] 3 数字 2 2.5 1\n"


@pytest.mark.parametrize(
    ("coding", "encoding", "newline"),
    [("utf-8", "utf-8", "\n"), ("utf-8", "utf-8-sig", "\r\n"), ("shift_jis", "shift_jis", "\r\n")],
)
def test_python_2_means_what_it_meant(coding, encoding, newline, folder):
    folder.write("parts/__init__.py", "")
    folder.write("parts/helper.py", "import exact\ndef half(n): return n / 2")
    folder.write("parts/exact.py", "from __future__ import division\ndef half(n): return n / 2")
    content = SCRIPT.format(coding=coding).replace("\n", newline).encode(encoding)
    (folder.path / "train.py").write_bytes(content)

    done = folder.hasten("train.py", PYTHONUTF8=1)

    assert (done.returncode, done.stdout) == (0, OUTPUT)
    assert "train.py:7: / between integers rounds down" in done.stderr
    assert (folder.path / "train.py").read_bytes() == content
    assert not list(folder.path.rglob("*.pyc"))


@pytest.mark.parametrize("mistake", ["1 / 0", "x = = 1"])
def test_a_mistake_is_shown_on_its_own_line(mistake, folder):
    folder.write("train.py", f"print 'one'\n\n{mistake}\n")
    done = folder.hasten("train.py")
    assert done.returncode == 1
    assert 'train.py", line 3' in done.stderr
    assert done.stderr.count("File ") == 1
