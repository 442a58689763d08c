"""Parsing URLs, and showing them without their secrets."""

import re
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from ..errors import InputError

# The groups are the scheme, the host with any credentials, the path, and the options.
_URL = re.compile(r"(\w[\w+.-]*://)([^/]*)([^?]*)(.*)", re.DOTALL)
_PASSWORD = re.compile(r"(?<=://)[^/@:]*:(?!\d+/)[^@]*@")


def is_url(text: str) -> bool:
    """Whether `text` starts with a scheme, such as `s3://`."""
    return bool(_URL.fullmatch(text))


def split_options(text: str) -> tuple[str, str]:
    """Split a URL before its `?`. A local path has no options, since `?` is a wildcard there."""
    url = _URL.fullmatch(text)
    if not url:
        return text, ""
    scheme, host, path, options = url.groups()
    return scheme + host + path, options


def shown(text: str) -> str:
    """Return a URL without its credentials and options, or a local path as it is."""
    if not is_url(text):
        return text
    address, _ = split_options(text)
    return _PASSWORD.sub("", address)


def shown_error(error: Exception) -> str:
    """Return an error's message on one line, without the secrets of any URL in it."""
    words = (re.sub(r"\w+://.*", lambda url: shown(url[0]), word) for word in str(error).split())
    return " ".join(words).rstrip(".")


def open_url(text: str) -> tuple[fs.FileSystem, str]:
    """Return the file system of a URL, and the URL's path in it.

    Raises `InputError` if pyarrow does not know the scheme or an option.
    """
    url = _URL.fullmatch(text)
    if not url:
        raise ValueError(f"{text!r} is not a URL.")
    scheme, host, path, options = url.groups()
    try:
        # The path is taken literally, so that `%2F` in a partition's name stays as it is.
        system, path = fs.FileSystem.from_uri(scheme + host + quote(path, safe="/@") + options)
        if system.type_name == "s3":
            from .s3 import with_retries  # Some builds of pyarrow have no S3.

            system = with_retries(system, options)
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        raise InputError(f"Cannot open the URL {shown(text)!r}: {shown_error(error)}.") from None
    return system, path.rstrip("/") or "/"
