"""A disk under SQLite that knows what has been synced, and can fill up or fail.

It is a VFS that wraps the system's, so SQLite's own logging and recovery are under test too.
"""

import _sqlite3
import ctypes
import re
import sqlite3
from collections import defaultdict
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path

SECTOR = 512

#: The directory and the name of the store's files, and of the table files and their drafts.
_OURS = re.compile(r"(.*)/(broker\.db[^/]*|tables/[^/]+)")
_DRAFT = re.compile(r"tables/\D.*")

_Open = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_int, c_void_p)
_Delete = CFUNCTYPE(c_int, c_void_p, c_char_p, c_int)
_Write = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_int64)
_Truncate = CFUNCTYPE(c_int, c_void_p, c_int64)
_Sync = CFUNCTYPE(c_int, c_void_p, c_int)


class _Vfs(ctypes.Structure):
    _fields_ = [
        ("numbers", c_int * 3),
        ("next", c_void_p),
        ("name", c_char_p),
        ("data", c_void_p),
        ("open", _Open),
        ("delete", _Delete),
        ("rest", c_void_p * 14),
    ]


class _Methods(ctypes.Structure):
    _fields_ = [
        ("version", c_int),
        ("close_and_read", c_void_p * 2),
        ("write", _Write),
        ("truncate", _Truncate),
        ("sync", _Sync),
        ("rest", c_void_p * 13),
    ]


class Disk:
    """The SQLite files of one data directory."""

    def __init__(self, directory):
        _install()
        self.directory = Path(directory)
        self.rescan()
        self.failing = None  # "write" or "sync"
        self.capacity = None
        self.tables_are_full = False
        #: Called with the log's name just before a commit's sync, and again just after it.
        self.on_commit = lambda name, is_synced: None
        #: Called just before each write or sync.
        self.on_access = lambda: None
        _disks[str(self.directory)] = self

    def rescan(self):
        """Take the files as they are, and as synced."""
        found = filter(None, (_OURS.fullmatch(str(path)) for path in self._paths()))
        self.synced = {match[2]: bytearray(Path(match[0]).read_bytes()) for match in found}
        self.unsynced = {}  # by name: (offset, data), or (size, None) for a truncation

    def detach(self):
        del _disks[str(self.directory)]
        self.synced, self.unsynced = defaultdict(bytearray), {}  # `_open_files` keeps this object

    @property
    def free(self):
        return max(0, self.capacity - sum(path.stat().st_size for path in self._paths()))

    def after_power_loss(self, chance):
        """The files as they might be found: of each one's unsynced writes, some are missing."""
        found, undoes_unlinks = {}, chance.random() < 0.5
        for name, content in sorted(self.synced.items()):
            if not (undoes_unlinks or (self.directory / name).exists()):
                continue
            writes = self.unsynced.get(name, [])
            how = chance.choice(["none", "all", "start", "scattered"])
            # A run of its own, so that a change in the number of writes moves no other choice.
            detail = type(chance)(chance.random())
            if writes and how != "all":
                last = detail.randrange(len(writes))
                offset, data = writes[last]
                torn = [(offset, data[:SECTOR])] if data and len(data) > 2 * SECTOR else []
                others = [w for w in writes[:last] + writes[last + 1 :] if detail.random() < 0.7]
                writes = {"none": [], "start": writes[:last], "scattered": others}[how] + torn
            found[name] = _apply(bytearray(content), writes)
        return found

    def after_kill(self):
        return {
            name: _apply(bytearray(content), self.unsynced.get(name, []))
            for name, content in self.synced.items()
            if (self.directory / name).exists()
        }

    def open(self, name):
        """A draft is emptied and renamed without SQLite, so both are noticed only here."""
        if _DRAFT.fullmatch(name):
            self.delete(name)
        elif name.startswith("tables/") and name.endswith(".db"):
            for draft in list(filter(_DRAFT.fullmatch, self.synced)):
                if not (self.directory / draft).exists():
                    self.delete(f"{name}-wal")  # of an earlier file of that name
                    self.synced[name] = self.synced.pop(draft)
                    self.unsynced[name] = self.unsynced.pop(draft, [])
        self.synced.setdefault(name, bytearray())

    def delete(self, name):
        self.synced.pop(name, None)
        self.unsynced.pop(name, None)

    def write(self, name, offset, data):
        self.on_access()
        if self.failing == "write":
            return sqlite3.SQLITE_IOERR_WRITE
        if (self.tables_are_full and name.startswith("tables/")) or (
            self.capacity
            and offset + len(data) - (self.directory / name).stat().st_size > self.free
        ):
            return sqlite3.SQLITE_FULL
        self.unsynced.setdefault(name, []).append((offset, data))
        return sqlite3.SQLITE_OK

    def sync(self, name):
        self.on_access()
        # A log is also synced for its header alone, and before a checkpoint.
        offset, data = (self.unsynced.get(name) or [(0, None)])[-1]
        is_commit = name.endswith("-wal") and offset and data
        if is_commit:
            self.on_commit(name, False)
        if self.failing == "sync":
            return sqlite3.SQLITE_IOERR_FSYNC
        _apply(self.synced[name], self.unsynced.pop(name, []))
        if is_commit:
            self.on_commit(name, True)
        return sqlite3.SQLITE_OK

    def _paths(self):
        return [path for path in self.directory.rglob("*") if path.is_file()]


def _apply(content, writes):
    for offset, data in writes:
        content.extend(bytes(max(0, offset - len(content))))
        content[offset : None if data is None else offset + len(data)] = data or b""
    return content


def is_available():
    """Not where Python has SQLite built in and its symbols hidden."""
    return hasattr(ctypes.CDLL(getattr(_sqlite3, "__file__", None)), "sqlite3_vfs_find")


_disks = {}
_open_files = {}  # by address: the disk, the name and the system's methods
_kept = {}  # what C points to


def _install():
    if _kept:
        return
    library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    library.sqlite3_vfs_find.restype = POINTER(_Vfs)
    system = _kept["system"] = library.sqlite3_vfs_find(None).contents
    ours = _kept["vfs"] = _Vfs.from_buffer_copy(system)
    ours.name, ours.open, ours.delete = b"simulated", _open, _delete
    library.sqlite3_vfs_register(ctypes.byref(ours), 1)


def _locate(path):
    match = _OURS.fullmatch(path.decode())
    return (_disks.get(match[1]), match[2]) if match else (None, "")


@_Open
def _open(vfs, path, file, flags, flags_out):
    status = _kept["system"].open(vfs, path, file, flags, flags_out)
    disk, name = _locate(ctypes.string_at(path)) if path and not status else (None, "")
    if disk is not None:
        methods = c_void_p.from_address(file)
        system = _Methods.from_address(methods.value)
        if methods.value not in _kept:
            ours = _kept[methods.value] = _Methods.from_buffer_copy(system)
            ours.write, ours.truncate, ours.sync = _write, _truncate, _sync
        methods.value = ctypes.addressof(_kept[methods.value])
        _open_files[file] = disk, name, system
        disk.open(name)
    return status


@_Delete
def _delete(vfs, path, sync_directory):
    disk, name = _locate(path)
    if disk is not None:
        disk.delete(name)
    return _kept["system"].delete(vfs, path, 0 if disk else sync_directory)


@_Write
def _write(file, data, size, offset):
    disk, name, system = _open_files[file]
    refusal = disk.write(name, offset, ctypes.string_at(data, size))
    return refusal or system.write(file, data, size, offset)


@_Truncate
def _truncate(file, size):
    disk, name, system = _open_files[file]
    disk.unsynced.setdefault(name, []).append((size, None))
    return system.truncate(file, size)


@_Sync
def _sync(file, flags):
    disk, name, _ = _open_files[file]
    return disk.sync(name)
