import os

import pytest

from tileweave import _cli
from tileweave._build import _cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWEAVE_CACHE_DIR", str(tmp_path))
    return tmp_path / "tileweave-v1"


@pytest.fixture
def command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            _cli.main(["cache", *arguments])
        return ended.value.code, "".join(capsys.readouterr())

    return run


def test_a_cache_that_does_not_exist_is_empty_and_stays_so(folder, command):
    assert command() == (0, f"{folder}: 0 entries, 0.0 MB of 1024 MB\n")
    assert command("clear") == (0, f"removed 0 entries, 0.0 MB from {folder}\n")
    assert not folder.exists()


def test_clearing_removes_only_what_the_cache_wrote_and_is_done_with(folder, command):
    keys = [_cache.make_key(number) for number in range(5)]
    for key in keys[:2]:
        _cache.write(key, bytes(1 << 20))
    abandoned, under_way = folder / f"{keys[0]}.host.1.2", folder / f"{keys[2]}.lock"
    foreign = [folder.parent / keys[0], folder / "notes", folder / f"{keys[0]}.txt"]
    for file in (abandoned, under_way, *foreign):
        file.write_text("kept")
    for file in (abandoned, *foreign):
        os.utime(file, (0, 0))
    (folder / keys[3]).mkdir()
    (folder / keys[4]).symlink_to(foreign[0])

    assert command("show") == (0, f"{folder}: 2 entries, 2.0 MB of 1024 MB\n")
    assert command("clear") == (0, f"removed 2 entries, 2.0 MB from {folder}\n")
    assert set(folder.parent.rglob("*")) == {folder, under_way, *foreign, folder / keys[3], folder / keys[4]}


def test_an_entry_that_cannot_be_removed_is_a_failure(folder, command, monkeypatch):
    def refuse(path):
        raise PermissionError(path)

    _cache.write(_cache.make_key(), b"")
    monkeypatch.setattr(os, "remove", refuse)
    assert command("clear") == (1, f"tileweave cache: cannot remove 1 entry, 0.0 MB from {folder}\n")
