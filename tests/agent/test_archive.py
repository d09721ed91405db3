"""What replacing a file does to the file system."""

import errno
import os
import sys

import pytest

from pgm_bandits.agent.storage.archive import Contents, read, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="owners and folder syncs are POSIX")
as_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can chown")


@pytest.fixture
def path(tmp_path):
    write(tmp_path / "agent", Contents({"round": 1}, {}))
    return tmp_path / "agent"


def replace(path):
    write(path, Contents({"round": 2}, {}))
    assert read(path).header["round"] == 2


@as_root
def test_root_keeps_the_owner_and_the_group(path):
    os.chown(path, 1234, 5678)
    path.chmod(0o600)
    replace(path)
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o600)


@as_root
def test_a_user_who_cannot_keep_the_owner_still_keeps_the_group(path, monkeypatch):
    def as_a_user(descriptor, owner, group, chown=os.fchown):
        if owner != -1:
            raise PermissionError
        chown(descriptor, owner, group)

    os.chown(path, 1234, 5678)
    monkeypatch.setattr(os, "fchown", as_a_user)
    replace(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (0, 5678)


def test_the_file_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    synced = []

    def record(descriptor):
        synced.append((os.fstat(descriptor).st_ino, read(path).header["round"]))

    monkeypatch.setattr(os, "fsync", record)
    replace(path)
    assert synced == [(path.stat().st_ino, 1), (path.parent.stat().st_ino, 2)]


def test_a_file_system_that_cannot_sync_a_folder_still_saves(path, monkeypatch):
    def files_only(descriptor):
        if os.fstat(descriptor).st_ino == path.parent.stat().st_ino:
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", files_only)
    replace(path)
