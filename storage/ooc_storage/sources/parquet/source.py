"""Parquet files as one source."""

import logging

from ...runtime.resources import Resources
from ..base import Source
from ..listing import Listing
from ..partitions import shared_keys
from .footers import FooterReader
from .inferred_schema import InferredSchema

log = logging.getLogger("ooc_boost")


class ParquetSource(Source):
    """Each file that has rows is a fragment, and the schema is inferred from their footers."""

    def __init__(self, found: Listing, resources: Resources) -> None:
        footers = FooterReader(resources, len(found.files))
        everything = [footers.read(file) for file in found.files]
        fragments = [fragment for fragment in everything if fragment.rows]
        # A file without rows has no say in the schema, unless there is nothing else.
        described = fragments or everything[-1:]
        schema = InferredSchema(described, shared_keys(found.roots), found.description)
        super().__init__(schema, fragments, found)

        files = "1 file" if len(everything) == 1 else f"{len(everything):,} files"
        log.info("Found %s rows in %s: %s.", f"{self.rows:,}", files, self.description)
