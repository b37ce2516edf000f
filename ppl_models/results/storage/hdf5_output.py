"""Write an HDF5 file without exposing the HDF5 library to I/O errors.

After a failed write HDF5 cannot close the file, and the process segfaults later.
"""

from collections.abc import Buffer, Callable
from concurrent.futures import ThreadPoolExecutor
from io import SEEK_END, SEEK_SET, BytesIO, FileIO, RawIOBase
from pathlib import Path
from typing import Any


class DeferredErrorFile(RawIOBase):
    """A binary file that stores its first `OSError` in `error`, and then continues on an in-memory copy.

    Later writes cannot be discarded, because HDF5 reads its metadata back.
    """

    def __init__(self, file: FileIO) -> None:
        self._file: FileIO | BytesIO = file
        self.error: OSError | None = None

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def write(self, buffer: Buffer) -> int:
        data = memoryview(buffer).cast("B")
        written_count = 0
        while written_count < len(data):  # h5py ignores a short write
            try:
                written_count += self._file.write(data[written_count:])
            except OSError as error:
                self._defer_error(error)
        return written_count

    def truncate(self, size: int | None = None) -> int:
        size = self.tell() if size is None else size
        try:
            self._file.truncate(size)
        except OSError as error:
            self._defer_error(error)
        if isinstance(self._file, BytesIO):  # `BytesIO.truncate` does not extend
            position = self.tell()
            self._file.write(bytes(max(0, size - self._file.seek(0, SEEK_END))))
            self._file.seek(position)
        return size

    def _defer_error(self, error: OSError) -> None:
        self.error, position = error.with_traceback(None), self.tell()
        self._file.seek(0)
        self._file = BytesIO(self._file.read())
        self._file.seek(position)


def write_hdf5_file(path: Path, write_content: Callable[[RawIOBase], None]) -> None:
    """Call `write_content` with a file object for `path`. An I/O error is raised after HDF5 has closed the file."""
    # Python raises KeyboardInterrupt only in the main thread, so Ctrl-C cannot fail a write in the worker.
    with FileIO(path, "w+") as disk_file, ThreadPoolExecutor(1) as executor:
        file = DeferredErrorFile(disk_file)
        executor.submit(write_content, file).result()
    if file.error:
        raise file.error
