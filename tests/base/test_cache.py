import os
import random
import stat

import pytest

from hasten.base.cache import Cache


@pytest.fixture
def cache(tmp_path):
    cache = Cache(tmp_path / "parent" / "user", most_bytes=50_000)
    cache.put("key", b"code" * 9)
    return cache


def only_entry(cache):
    (path,) = cache.folder.iterdir()
    return path


def test_what_is_put_comes_back_and_is_private(cache):
    assert (cache.get("key"), cache.get("other")) == (b"code" * 9, None)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (cache.folder, only_entry(cache))]
    assert modes == [0o700, 0o600]


def test_any_damage_is_a_miss(cache):
    path, draw = only_entry(cache), random.Random(0)
    whole = path.read_bytes()
    for place in range(len(whole)):
        flipped = bytes([whole[place] ^ 1 << draw.randrange(8)])
        for damaged in (whole[:place], whole[:place] + flipped + whole[place + 1 :]):
            path.write_bytes(damaged)
            assert cache.get("key") is None


def test_an_entry_under_another_name_is_a_miss(cache):
    first = only_entry(cache)
    cache.put("other", b"")
    (second,) = set(cache.folder.iterdir()) - {first}
    first.replace(second)
    assert cache.get("other") is None


@pytest.mark.parametrize("what", [only_entry, lambda cache: cache.folder])
def test_code_that_others_could_have_written_is_not_used(what, cache):
    what(cache).chmod(0o777)
    assert cache.get("key") is None


def test_another_users_code_is_not_used(cache, monkeypatch):
    owner = os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    assert cache.get("key") is None


def test_what_was_used_longest_ago_makes_room(cache):
    for number in range(20):
        for path in cache.folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 60))
        assert cache.get("key")
        cache.put(f"{number}", bytes(9000))
        assert sum(path.stat().st_size for path in cache.folder.iterdir()) <= cache.most_bytes
    assert [number for number in range(20) if cache.get(f"{number}")] == [15, 16, 17, 18, 19]
