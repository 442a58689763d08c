"""An S3 file system that outlasts a short outage, on a Dask worker too."""

import time
from typing import Any
from urllib.parse import parse_qs

import pyarrow as pa
from pyarrow import fs

# AWS's client doubles its pause after each failure, so these take about 25 s.
_RETRIES = 10
_FIRST_PAUSE_SECONDS = 0.025
_OVERFLOW = "Failed to flush response stream"


class _RetryingS3FileSystem(fs.S3FileSystem):  # type: ignore[misc]
    """An S3 file system that retries failed requests, and still does after pickling."""

    def __init__(self, settings: dict[str, Any]) -> None:
        # AWS's "standard" strategy has a quota of retries, which a long job would use up.
        strategy = fs.AwsDefaultS3RetryStrategy(max_attempts=_RETRIES)
        super().__init__(**settings, retry_strategy=strategy)
        self._settings = settings

    def open_input_file(self, path: str) -> pa.NativeFile:
        return _InputFile(_RetryingReader(super().open_input_file(path)), "r")

    def __reduce__(self) -> tuple[object, ...]:
        # pyarrow's own pickling leaves the retry strategy out.
        return type(self), (self._settings,)


class _RetryingReader:
    """Retries the reads that AWS's client gives up on at once.

    The client writes a server's error message into the buffer that was meant for the data. If
    the read is shorter than the message, it reports the overflow and never sees the 503.
    """

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read_buffer(self, count: int) -> pa.Buffer:
        """Read up to `count` bytes. pyarrow prefers this to `read`, as it copies nothing."""
        for retry in range(_RETRIES):
            try:
                return self._file.read_buffer(count)
            except OSError as error:
                if _OVERFLOW not in str(error):
                    raise
            time.sleep(_FIRST_PAUSE_SECONDS * 2**retry)
        return self._file.read_buffer(count)

    def read(self, count: int) -> bytes:
        return self.read_buffer(count).to_pybytes()


class _InputFile(pa.PythonFile):  # type: ignore[misc]
    """Presents a `_RetryingReader` as a pyarrow file."""

    def __init__(self, reader: _RetryingReader, mode: str) -> None:
        self._reader = reader

    def metadata(self) -> dict[str, bytes]:
        """The object's metadata, such as its ETag. A plain `PythonFile` does not pass it on."""
        return self._reader.metadata()


def with_retries(system: fs.S3FileSystem, url_options: str) -> fs.S3FileSystem:
    """Add our retries to a file system that pyarrow made from a URL with `url_options`."""
    # Only pickling gives a file system's settings.
    _, (settings,) = system.__reduce__()
    if any(option not in settings for option in parse_qs(url_options.removeprefix("?"))):
        # A few options, such as `tls_ca_dir_path`, can be set only by a URL and would be lost.
        return system
    return _RetryingS3FileSystem(settings)
