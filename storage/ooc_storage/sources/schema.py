"""A source's columns, and checking them against what a job asks of them."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence

import pyarrow as pa

from ..errors import InputError, listing, suggestion
from ..format.manifest import FeatureKind
from .columns import Column, part_of_blank
from .convert import ColumnType, is_list, stored_type, zone_of

log = logging.getLogger("ooc_boost")


class Schema:
    """The columns of a source, by name. `description` names the source in messages.

    This class is for a source that states one set of columns for all its rows. `InferredSchema`
    is for files that each have their own.
    """

    def __init__(self, columns: dict[str, Column], description: str) -> None:
        self.columns = columns
        self.description = description

    def usable(self, name: str, role: str, any_type: bool = False) -> Column:
        """Return a column, or raise `InputError` if it cannot have the `role`, such as "label".

        With `any_type`, a column of a type that cannot become a feature will do.
        """
        column = self.columns.get(name)
        if column is None:
            hint = suggestion(name, self.columns) or f" Its columns are {listing(self.columns)}."
            raise InputError(f"The {role} {name!r} is not a column of {self.description}.{hint}")
        if column.problem and (column.conflicting or not any_type):
            parts = self.parts(name)
            hint = f", whose parts are {listing(parts, 3)}" if parts else ""
            raise InputError(f"The {role} {name!r} cannot be used: {column.problem}{hint}.")
        if column.type is ColumnType.LIST and role != "feature" and not any_type:
            raise InputError(f"The {role} {name!r} cannot be used: it is a list.")
        return column

    def parts(self, name: str) -> list[str]:
        """Return the columns that a struct or list is made of. Any other column has none."""
        whole = self.columns.get(name)
        if whole is None or not whole.is_group:
            return []
        return [part for part, column in self.columns.items() if column.is_part_of(whole)]

    def varying(self, names: Iterable[str]) -> list[str]:
        """Return those of the columns whose values may be of any size."""
        return [name for name in dict.fromkeys(names) if self.columns[name].varies]

    def zones(self, names: Iterable[str]) -> dict[str, str]:
        """Return the time zones of those of the columns that hold timestamps, with "" for none."""
        columns = {name: self.columns[name] for name in names}
        return {
            name: zone_of(column.arrow_type)
            for name, column in columns.items()
            if column.type is ColumnType.TIMESTAMP
        }

    def read_together(self, names: Iterable[str]) -> list[list[str]]:
        """Divide columns into those that must be decoded together, as a list's elements must."""
        sets: dict[object, list[str]] = {}
        for name in dict.fromkeys(names):
            column = self.columns[name]
            key = name if column.element is None else column.path
            sets.setdefault(key, []).append(name)
        return list(sets.values())

    def match(self, features: Mapping[str, FeatureKind], texts: Collection[str]) -> None:
        """Refuse the source unless it has a model's or a store's `features`, in the same sense.

        `texts` are those of the features that were text.
        """
        self.expect_text({name: name in texts for name in features})
        for name, kind in features.items():
            if name not in self.columns:
                self._add_if_part_of_blank(name)
            if kind is FeatureKind.LIST:
                self.expect_list(name)
            column = self.usable(name, "feature")
            found = column.type
            can_be_spelled = kind is FeatureKind.CATEGORY and found is not ColumnType.LIST
            if can_be_spelled or kind is column.natural_kind or found is ColumnType.NULL:
                continue
            self.forget_type_if_blank(name)
            if self.columns[name].type is not ColumnType.NULL:
                raise InputError(
                    f"The feature {name!r} is known as a {kind}, "
                    f"but is {found} in {self.description}. Convert the column."
                )
        self._announce_longer_lists(features)
        self.announce_gaps(list(features))

    def expect_list(self, name: str) -> None:
        """Take a list for one of varying length, although these rows may show only one length."""
        column = self.columns.get(name)
        if column is None or column.conflicting or not is_list(stored_type(column.arrow_type)):
            return
        for part in self.parts(name):
            del self.columns[part]
        self.columns[name] = column.as_whole_list()

    def optional_weight(self, name: str | None) -> str | None:
        """Return the weight column of training if this held-out data has it too, or else None."""
        if name is not None and name not in self.columns:
            message = "%r is not in %s, so all rows weigh the same there."
            log.warning(message, name, self.description)
            return None
        return name

    def common_type(self, name: str) -> pa.DataType:
        """Return an Arrow type that holds all of a column's values, for copying it to an output."""
        data_type = self.usable(name, "kept column", any_type=True).arrow_type
        if pa.types.is_dictionary(data_type) and pa.types.is_string_view(data_type.value_type):
            return pa.dictionary(data_type.index_type, pa.large_string())  # Parquet takes no views.
        return data_type

    def lacking(self, name: str) -> str | None:
        """Return the name of a file that does not have the column, if there is one."""
        return None

    def announce_gaps(self, names: Sequence[str]) -> None:
        """Warn of any of the columns that only some of the files have."""

    def expect_text(self, is_text: Mapping[str, bool]) -> None:
        """Settle the types that the data does not state, such as those of partition keys."""

    def forget_type_if_blank(self, name: str) -> None:
        """Make a column typeless if it has no values, since its type is only its writer's guess."""

    def _add_if_part_of_blank(self, name: str) -> None:
        """A struct or list without values shows no parts, and may have any."""
        parent_name = name.rpartition(".")[0]
        parent = self.columns.get(parent_name)
        if parent is not None and not parent.problem:
            self.forget_type_if_blank(parent_name)
        part = part_of_blank(name, self.columns)
        if part is not None:
            self.columns[name] = part

    def _announce_longer_lists(self, features: Collection[str]) -> None:
        for names in self.read_together(features):
            last = self.columns[names[-1]]
            if last.element == len(names) - 1 and len(names) < last.width:
                message = "Only the first %s of the %s values in each list of %r are features."
                log.warning(message, len(names), last.width, ".".join(last.path))
