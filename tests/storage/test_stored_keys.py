"""Text and keys that released stores and checkpoints depend on."""

from ooc_storage.store.conditions import Condition
from ooc_storage.store.selection import Draw, HasWeight, Selection, Split, selection_key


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
