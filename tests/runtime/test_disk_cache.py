"""Tests the size limits of the disk cache."""

import os
import shutil

from cbench.runtime import disk_cache


def test_least_recently_used_entries_are_evicted(monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_CACHE_BYTES", 3 * disk_cache.MIN_ENTRY_BYTES)
    for timestamp, key in enumerate("abc"):
        disk_cache.save_entry(key, [key.encode()])
        os.utime(disk_cache._get_entry_path(key), (timestamp, timestamp))
    assert disk_cache.load_entry("a") == b"a"
    disk_cache.save_entry("d", [b"d"])
    disk_cache.save_entry("e", [bytes(2 * disk_cache.MIN_ENTRY_BYTES)])
    assert [key for key in "abcde" if disk_cache.load_entry(key)] == ["a", "c", "d"]


def test_entry_is_not_saved_on_a_nearly_full_disk(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=5000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    disk_cache.save_entry("a", [bytes(1000)])
    assert disk_cache.load_entry("a") is None
