"""Writing predictions: to one file, or from a cluster to a folder of parts."""

from collections.abc import Iterable

from ooc_storage.fs.local import PathLike

from .output_file import Columns, write_file
from .output_folder import write_folder
from .scoring import Scorer


def write_predictions(
    scorer: Scorer, path: PathLike, keep: Iterable[str] | None, explains: bool
) -> int:
    """Write one row for each input row, in order, and return how many there are."""
    cluster = scorer.resources.cluster
    if cluster is None:
        return write_file(scorer, path, keep, explains)
    columns = Columns.of(scorer, keep, explains)
    return write_folder(cluster, scorer, columns, path)
