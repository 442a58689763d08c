"""What the trees may do: which features, together with which others, and in which direction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ooc_storage.arrays import Array
from ooc_storage.errors import ParameterError, suggestion
from ooc_storage.format.manifest import FeatureKind

from ..params import Params
from .forest import Forest, Level


class NamedConstraints(NamedTuple):
    directions: dict[str, int]
    interactions: list[frozenset[str]]

    @classmethod
    def of(cls, params: Params, kinds: dict[str, FeatureKind]) -> "NamedConstraints":
        """`kinds` has the model's features, in order."""
        names = list(kinds)
        given = params.monotone_constraints

        def named(parameter: str, item: str | int) -> str:
            if item in (range(len(names)) if isinstance(item, int) else kinds):
                return names[item] if isinstance(item, int) else item
            hint = suggestion(item, names) if isinstance(item, str) else f" It has {len(names):,}."
            raise ParameterError(
                f"{parameter} has {item!r}, which is no feature of the model.{hint}"
            )

        pairs = given.items() if isinstance(given, dict) else enumerate(given)
        directions = {named("monotone_constraints", item): way for item, way in pairs}
        for name, way in directions.items():
            if way and kinds[name] is FeatureKind.CATEGORY:
                raise ParameterError(
                    f"{name!r} cannot be monotone, since categories have no order."
                )
        sets = [
            frozenset(named("interaction_constraints", item) for item in some)
            for some in params.interaction_constraints
        ]
        return cls(directions, sets)


class Constraints:
    """Features go by their columns in the store."""

    def __init__(self, named: NamedConstraints, used: Sequence[str], stored: Sequence[str]) -> None:
        column_of = {name: column for column, name in enumerate(stored)}
        is_used = set(used)
        self.features = np.array([name in is_used for name in stored])
        self.directions = np.array([named.directions.get(name, 0) for name in stored], np.int8)
        self._sets = [frozenset(map(column_of.__getitem__, some)) for some in named.interactions]

    def restrict(self, level: Level, forest: Forest) -> Level:
        """As in XGBoost, a node may use its path's features, and any set that has all of those."""
        if not self._sets or not level.depth:
            return level
        above = level.nodes
        paths = []
        for _ in range(level.depth):
            paths.append(forest.nodes["feature"][above := forest.parent_of[above]].tolist())
        lines: dict[tuple[int, frozenset[int]], int] = {}
        keys = zip(
            level.mask_of_node.tolist(), map(frozenset, zip(*paths, strict=True)), strict=True
        )
        mask_of_node = np.array([lines.setdefault(key, len(lines)) for key in keys])
        masks = np.zeros((len(lines), len(self.features)), bool)
        for mask, (line, path) in zip(masks, lines, strict=True):
            allowed = list(path.union(*(some for some in self._sets if path <= some)))
            mask[allowed] = level.feature_masks[line, allowed]
        return level._replace(feature_masks=masks, mask_of_node=mask_of_node)

    def separate(self, forest: Forest, children: Array, weights: Array) -> None:
        """Keep all the weights below two siblings on their own sides of the siblings' mean."""
        left = children[0::2]
        right = children[1::2]
        ways = self.directions[forest.nodes["feature"][forest.parent_of[left]]]
        middles = (weights[0::2] + weights[1::2]) / 2
        is_bound = ways != 0
        lower = np.where(ways > 0, left, right)
        upper = np.where(ways > 0, right, left)
        forest.weight_bounds[lower[is_bound], 1] = middles[is_bound]
        forest.weight_bounds[upper[is_bound], 0] = middles[is_bound]
