"""File access between pyiceberg and `AnyPath`, in both directions."""

import io
from typing import Any

from pyarrow import fs
from pyiceberg.io import FileIO, InputFile, OutputFile

from ...fs.paths import AnyPath
from .locations import Locations


class TableIO(FileIO):
    """Has pyiceberg read manifests as we read data: with a URL's options, and our retries."""

    def __init__(self, locations: Locations) -> None:
        super().__init__()
        self._locations = locations

    def new_input(self, location: str) -> InputFile:
        return _Input(self._locations.find(location))

    def new_output(self, location: str) -> OutputFile:
        raise PermissionError("A source is only read.")

    def delete(self, location: str | InputFile | OutputFile) -> None:
        raise PermissionError("A source is only read.")


class _Input(InputFile):
    def __init__(self, file: AnyPath) -> None:
        super().__init__(file.name)
        self._file = file

    def __len__(self) -> int:
        return self._file.looked_up().size

    def exists(self) -> bool:
        return self._file.exists

    def open(self, seekable: bool = True) -> Any:
        with self._file.errors("read"):
            return io.BytesIO(self._file.read_bytes())


def catalog_bucket(properties: dict[str, str], scheme: str, bucket: str) -> AnyPath:
    """Return the top folder of a bucket, with the endpoint and the keys that a catalog gave."""
    from pyiceberg.io.pyarrow import PyArrowFileIO  # Large, and a path or a URL does without it.

    file_io = PyArrowFileIO(properties)
    system = file_io.fs_by_scheme(scheme, bucket)
    if system.type_name == "s3":
        from ...fs.s3 import with_retries  # Some builds of pyarrow have no S3.

        system = with_retries(system, "")
    _, _, path = file_io.parse_location(f"{scheme}://{bucket}/")
    return AnyPath(system, path, f"{scheme}://{bucket}", fs.FileType.Directory)
