"""CSV and TSV files as one source."""

import logging
from collections.abc import Sequence

from ...errors import InputError
from ...fs.disk import require_disk
from ...fs.paths import AnyPath
from ...runtime.resources import Resources
from ..base import Source
from ..listing import Listing
from ..partitions import shared_keys
from .cell_file import CellFile
from .copying import Copier
from .lines import codec_of
from .schema import DelimitedSchema
from .sniffer import open_sniffer

log = logging.getLogger("ooc_boost")

# Cells take about as much room in scratch as in a plain file, and more than in a compressed one.
_GROWTH_OF_COMPRESSED = 2


def open_delimited(found: Listing, resources: Resources) -> Source:
    """Parse the files into scratch, which is freed once the source is dropped."""
    if resources.cluster is not None:
        raise InputError(
            f"A cluster does not read CSV files such as {found.description}. Build a store from "
            "them without the cluster, and give the cluster that store."
        )
    scratch_need = (resources.scratch, _scratch_bytes(found.files))
    require_disk([scratch_need], "Reading CSV", "name another folder with --scratch")
    cell_file = CellFile(resources.scratch)
    try:
        source = _parsed(found, cell_file, resources)
    except BaseException:
        cell_file.close()  # The traceback may keep it alive for long.
        raise
    files = "1 file" if len(found.files) == 1 else f"{len(found.files):,} files"
    log.info("Found %s rows in %s: %s.", f"{source.rows:,}", files, source.description)
    return source


def _parsed(found: Listing, cell_file: CellFile, resources: Resources) -> Source:
    everything = []
    with (
        open_sniffer(resources) as sniffer,
        resources.progress.task("Reading CSV", len(found.files), "files") as task,
    ):
        copier = Copier(cell_file, sniffer, resources)
        for file in found.files:
            everything.append(copier.copy(file))
            task.advance()
    fragments = [fragment for fragment in everything if fragment.rows]
    # A file without rows has no say in the schema, unless there is nothing else.
    described = fragments or everything[-1:]
    schema = DelimitedSchema(described, copier, shared_keys(found.roots), found.description)
    return Source(schema, fragments, found)


def _scratch_bytes(files: Sequence[AnyPath]) -> int:
    return sum(file.size * (_GROWTH_OF_COMPRESSED if codec_of(file) else 1) for file in files)
