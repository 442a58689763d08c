"""Predictions from a cluster: a folder of parts, whose names follow the order of the input."""

from collections import Counter
from contextlib import nullcontext
from typing import Any, NamedTuple

from ooc_storage import BlockStore
from ooc_storage.arrays import even_ranges
from ooc_storage.errors import InputError
from ooc_storage.fs.local import PathLike
from ooc_storage.fs.part_folders import check_folder, new_part, replacing_folder
from ooc_storage.fs.paths import AnyPath
from ooc_storage.fs.sharing import require_shared
from ooc_storage.runtime.executor import Executor
from ooc_storage.runtime.tuning import tuning
from ooc_storage.runtime.worker_context import WorkerContext

from ..features.base import announce_unknown, find_columns
from .batches import Data, Part, match_features
from .output_file import Columns, refuse_if_in_source
from .scoring import Scorer

# Several parts for each worker keep all busy to the end. Short parts cost little to write again.
_PARTS_FOR_EACH_WORKER = 4
_PART_ROWS = 1 << 24
_MOST_PARTS = 100_000


class _PartRequest(NamedTuple):
    """A part for a worker to write. `span` is of a store's blocks, or of a source's rows."""

    folder: AnyPath
    number: int
    span: range


class _Written(NamedTuple):
    """What a worker reports of a part that it has written."""

    file_name: str
    rows: int
    unknown: Counter[str]  # The rows with an unknown category, by feature.


def write_folder(cluster: Executor, scorer: Scorer, columns: Columns, path: PathLike) -> int:
    """Have the workers write the predictions to the folder `path`. Returns the number of rows."""
    data = scorer.data
    features = scorer.content.columns
    progress = scorer.resources.progress
    if isinstance(data, BlockStore):
        find_columns(data, {feature.name: feature.kind for feature in features})
    else:
        data.require_files()
        match_features(data, features)
    folder = AnyPath.of(path).resolve()
    _check_output(folder, data)
    total_rows = data.rows or 0
    part_count = max(_PARTS_FOR_EACH_WORKER * len(cluster.workers()), total_rows // _PART_ROWS)
    part_count = min(part_count, _MOST_PARTS)
    unknown: Counter[str] = Counter()
    rows = 0

    def attempt() -> None:
        """Write the pending parts, on the workers that the cluster has now."""
        nonlocal rows
        with cluster.worker_group(len(pending), progress) as group:
            group.run_on_all(_prepare, scorer.recipe, columns, draft.folder)
            with progress.task(columns.title, total_rows - rows, "rows") as task:
                for request, written in group.map_unordered(_write_part, list(pending), task):
                    draft.accept(request.number, written.file_name)
                    rows += written.rows
                    unknown.update(written.unknown)
                    pending.remove(request)

    with (
        data.in_use() if isinstance(data, BlockStore) else nullcontext(),
        replacing_folder(folder) as draft,
    ):
        spans = _spans(data, part_count)
        pending = [_PartRequest(draft.folder, number, span) for number, span in enumerate(spans)]
        cluster.retry_on_worker_loss(attempt, reached=lambda: rows)
    announce_unknown(unknown, rows, data.description)
    return rows


def _check_output(folder: AnyPath, data: Data) -> None:
    """Refuse an output that would replace other files or the input, or be read as input later."""
    check_folder(folder)
    if isinstance(data, BlockStore):
        is_input = any(f"{folder}/".startswith(f"{own.resolve()}/") for own in data.data_folders)
    else:
        is_input = any(file.real_name.startswith(f"{folder}/") for file in data.files)
    if is_input:
        raise InputError(f"The output {str(folder)!r} is also an input. Choose another path.")
    refuse_if_in_source(folder, data, is_folder=True)


def _spans(data: Data, count: int) -> list[range]:
    """Cut a store's blocks, or a source's rows, into about `count` ranges."""
    if isinstance(data, BlockStore):
        return even_ranges(len(data.blocks), count)
    return data.runs(range(data.rows or 0), count, tuning().block_size)


def _prepare(
    worker: WorkerContext, recipe: tuple[Any, ...], columns: Columns, draft: AnyPath
) -> None:
    """On a worker: check that it sees the input and the draft, and make its scorer."""
    content, data, base_margin, rounds, where = recipe
    inputs = [data.data_folder] if isinstance(data, BlockStore) else data.local_files[:1]
    require_shared([*inputs, draft], worker.address)
    scorer = Scorer(content, data, base_margin, worker.resources, rounds, where)
    worker.state = scorer, columns


def _write_part(worker: WorkerContext, request: _PartRequest) -> _Written:
    """On a worker: predict one span, into a new file in the draft."""
    scorer, columns = worker.state
    part = Part(request.span, Counter())
    with new_part(request.folder) as (file_name, sink):
        rows = columns.write(scorer, sink, part)
    return _Written(file_name=file_name, rows=rows, unknown=part.unknown)
