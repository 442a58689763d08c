"""A cache of compiled kernels, in numba's folders and files.

It takes the place of numba's own cache, which fails on a damaged file or a full disk, trusts
whatever code its index points to, ignores a read-only folder, and watches only the kernel's own
source file. Here, any entry that cannot be trusted is a miss, and the kernel is compiled again.
"""

import functools
import hashlib
import logging
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching, compiler, config, serialize
from numba.misc.appdirs import AppDirs

from .kernel_sources import field_names, source_digest

log = logging.getLogger("ooc_boost")

# numba annotates none of these.
_IndexFile: Any = caching.IndexDataCacheFile
_CompileResult: Any = compiler.CompileResult
_AppDirs: Any = AppDirs
_config: Any = config
_dumps: Callable[[object], bytes] = serialize.dumps


class KernelCache(caching.NullCache):
    """One kernel's compiled code for each signature. numba's dispatcher calls the methods."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function = function
        self._options = options
        self._source = Path(function.__code__.co_filename).absolute()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached code for the signature `sig`, or None if none can be trusted."""
        target_context.refresh()
        key = self._key(sig, target_context.codegen())
        for folder in _folders_to_read(self._source.parent):
            # Unpickling a damaged file can raise an error of any kind.
            with suppress(Exception):
                checksum, entry = self._index(folder).load(key)
                if checksum != hashlib.sha256(entry).digest():
                    continue
                # The index is written first and without a lock. After a failed write, or a race
                # between processes, it points to older code or to that of another signature.
                stamp, saved_key, code = pickle.loads(entry)
                if stamp == self._stamp and saved_key == key:
                    return _CompileResult._rebuild(target_context, *code)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Cache the compile result `cres` for the signature `sig`. A failure is only logged."""
        if cres.library.has_dynamic_globals:  # The code holds addresses in this process.
            return
        folder = _folder_to_write(self._source.parent)
        if folder is None:
            _announce_failure("no cache folder is writable")
            return
        key = self._key(sig, cres.codegen)
        entry = _dumps((self._stamp, key, cres._reduce()))
        checksum = hashlib.sha256(entry).digest()
        try:
            _save(self._index(folder), key, (checksum, entry))
        except OSError as error:
            _announce_failure(error.strerror)

    @functools.cached_property
    def _stamp(self) -> str:
        """A digest of the kernel's sources, with its options.

        It is computed on first use, since a kernel may call one that is defined further down.
        """
        return f"{source_digest(self._function)} {self._options}"

    def _key(self, signature: Any, codegen: Any) -> tuple[object, ...]:
        processor = codegen.magic_tuple()
        return signature, field_names(signature), processor, _config.BOUNDSCHECK

    def _index(self, folder: Path) -> Any:
        python = f"py{sys.version_info.major}{sys.version_info.minor}{sys.abiflags}"
        name = f"{self._source.stem}.{self._function.__name__}.{python}"
        return _IndexFile(str(folder), name, self._stamp)


def _save(index: Any, key: object, value: object) -> None:
    try:
        index.save(key, value)
    except Exception:  # Saving reads the index first, which may be damaged.
        index.flush()
        index.save(key, value)


@functools.cache  # Once, and not for every kernel.
def _announce_failure(reason: str | None) -> None:
    message = "Compiled kernels cannot be cached: %s. NUMBA_CACHE_DIR names another folder."
    log.info(message, reason)


def _folders(package: Path) -> list[Path]:
    """Where numba would cache the kernels of a package's modules, in its order of preference."""
    digest = hashlib.sha1(bytes(package), usedforsecurity=False).hexdigest()
    name = f"{package.name}_{digest}"
    user_cache = _AppDirs(appname="numba", appauthor=False).user_cache_dir
    folders = [package / "__pycache__", Path(user_cache, name)]
    if _config.CACHE_DIR:
        folders.insert(0, Path(_config.CACHE_DIR, name))
    return folders


def _folder_to_write(package: Path) -> Path | None:
    for folder in _folders(package):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if _is_writable(folder):
            return folder
    return None


def _folders_to_read(package: Path) -> list[Path]:
    """The folder that is written to, and read-only ones, such as a cache in a container's image."""
    own = _folder_to_write(package)
    return [folder for folder in _folders(package) if folder == own or not _is_writable(folder)]


def _is_writable(folder: Path) -> bool:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True
