"""Looking at builds before any of them starts, so that a longer job can be refused early."""

from collections.abc import Sequence
from dataclasses import replace

from ..format.classes import MAX_CLASSES, Labels
from ..runtime.budget import largest_step
from ..runtime.resources import Resources
from ..sizes import MIB
from ..sources.base import Source
from ..sources.targets import TargetAccumulator
from .layout import Layout
from .plan import LIBRARIES, build_needs, measuring_room, open_budget

_LEFTOVER_BYTES = 24 * MIB


class BuildPreview:
    """The memory of some builds that are to follow one another in this process.

    Attributes:
        budget: The process's budget before the first of them.
        needs: What the largest of them cannot do without.
        leftover: The modules and arenas that they leave in the process.
    """

    def __init__(self, builds: Sequence[tuple[Source, Layout]], resources: Resources) -> None:
        self.budget = open_budget(resources)
        self.leftover = LIBRARIES._replace(size=_LEFTOVER_BYTES)
        self.needs = largest_step(build_needs(*build, self.budget).least for build in builds)
        if len(builds) > 1:
            self.needs.append(self.leftover)

    def read_labels(self, source: Source, layout: Layout, finds_classes: bool) -> Labels | None:
        """Read a source's labels, until they have shown more values than there may be classes.

        Unless it `finds_classes`, one block is enough. Returns None if even that does not fit
        in memory.
        """
        only_label = replace(
            layout.targets,
            weight=None,
            base_margin=None,
            group=None,
            filter_columns={},
            drop_missing_labels=True,
        )
        if source.sizes.reader_bytes(only_label.names) > measuring_room(self.budget):
            return None
        found = TargetAccumulator(only_label, source.description)
        for rows in source.cut(only_label.names, layout.block_size):
            found.add(only_label.read(rows), rows.count)
            if not finds_classes or len(found.labels_so_far().find_values()) > MAX_CLASSES:
                break
        return found.labels_so_far() if found.rows else None
