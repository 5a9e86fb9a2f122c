"""The file of a SQLite journal, which someone may move, replace or delete while programs have it open.

SQLite finds its log and the log's index by name. Left beside a new file, those of the old one would corrupt it.

A journal that has gone is opened anew at the next call, and the writes that were in it block no repeat any more.
One that was read-only when it was opened stays so until the guard is closed.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from unhang.core.problems import JournalError

_NAP = 0.002


class SqliteFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self._inode: int | None = None
        self._companions: dict[str, int | None] = {}

    def create(self, give_up: float) -> None:
        """Unless it is there. That is never opened: closing any descriptor of it drops this process's locks."""
        try:
            os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
            if not os.path.lexists(self._path):
                self._create_alone(give_up)
        except OSError as error:
            problem = f"cannot be created ({error.strerror}). Set UNHANG_JOURNAL to a path that you can write to."
            raise JournalError(f"The journal {self._path} {problem}") from None
        if not os.path.isfile(self._path):
            raise JournalError(f"The journal {self._path} is not a regular file. Give the path of a file.")
        self._inode = _inode_of(self._path)

    def note_companions(self) -> None:
        self._companions = {name: _inode_of(name) for name in self._companion_names()}

    def has_moved(self) -> bool:
        try:
            return os.stat(self._path).st_ino != self._inode
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)

    def remove_old_companions(self, give_up: float) -> None:
        """While the old file is still open, so that no new file can have their numbers."""
        with suppress(OSError), self._alone(give_up):
            for name, inode in self._companions.items():
                if inode is not None and _inode_of(name) == inode:
                    os.unlink(name)

    def _create_alone(self, give_up: float) -> None:
        with self._alone(give_up), suppress(FileExistsError):
            if not os.path.lexists(self._path):
                for name in self._companion_names():
                    with suppress(FileNotFoundError):
                        os.unlink(name)
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))

    def _companion_names(self) -> list[str]:
        return [os.path.realpath(self._path) + ending for ending in ("-wal", "-shm")]

    @contextmanager
    def _alone(self, give_up: float) -> Iterator[None]:
        """Otherwise one process could remove the log that a quicker one has just begun."""
        with ExitStack() as closing:
            if sys.platform != "win32":  # There an open file can be neither moved nor deleted.
                with suppress(OSError):  # Not every file system locks a directory.
                    directory = os.open(os.path.dirname(self._path), os.O_RDONLY)
                    closing.callback(os.close, directory)
                    while not _lock(directory):
                        if time.monotonic() >= give_up:
                            raise JournalError(f"The journal {self._path} is being created by another process.")
                        time.sleep(_NAP)
            yield


def _lock(descriptor: int) -> bool:
    assert sys.platform != "win32"
    import fcntl

    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _inode_of(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
