"""Text and keys that released stores and checkpoints depend on."""

import json
import shutil

from ooc_storage.format.manifest import Manifest
from ooc_storage.fs.paths import AnyPath
from ooc_storage.store.conditions import Condition
from ooc_storage.store.selection import Draw, HasWeight, Selection, Split, selection_key
from tests.examples import ROOT


def test_a_released_manifest_is_written_back_unchanged(tmp_path):
    released = ROOT / "tests/formats/version_1/store"
    copy = shutil.copytree(released, tmp_path / "store")
    (copy / "zarr.json").unlink()
    Manifest.read(AnyPath.of(released)).write(AnyPath.of(copy))
    written, original = (json.loads((root / "zarr.json").read_text()) for root in (copy, released))
    assert written == original


def test_a_selections_key_is_that_of_format_1():
    day = Condition("day", "<", (20.0, 0.0))
    city = Condition("city", "!=", "L'Aquila")
    day_key = "Condition(column='day', sign='<', value=(20.0, 0.0))"
    city_key = "Condition(column='city', sign='!=', value=\"L'Aquila\")"
    assert selection_key(Selection()) == "Selection(conditions=(), splits=())"

    splits = Split(Draw(7, 0.0, 0.25), True), Split((city,), False)
    assert selection_key(Selection((day, HasWeight()), splits)) == (
        f"Selection(conditions=({day_key}, HasWeight()), splits=("
        "Split(by=Draw(seed=7, start=0.0, end=0.25), is_held_out=True), "
        f"Split(by=({city_key},), is_held_out=False)))"
    )
