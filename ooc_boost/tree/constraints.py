"""Monotone and interaction constraints, and the features that the trees may use at all."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ooc_storage import FeatureKind
from ooc_storage.arrays import Array
from ooc_storage.errors import ParameterError, suggestion

from ..features.base import Feature
from ..features.encoded import feature_starts
from ..params import Params
from .forest import Forest, Level


class NamedConstraints(NamedTuple):
    """The constraints in the parameters, checked, with every feature given by name."""

    directions: dict[str, int]  # 1 for increasing, -1 for decreasing, 0 for unconstrained.
    interactions: list[frozenset[str]]

    @classmethod
    def of(cls, params: Params, kinds: dict[str, FeatureKind]) -> "NamedConstraints":
        """Resolve the constraints in `params`. `kinds` has the model's features, in order.

        Raises:
            ParameterError: A constraint has an unknown feature, or makes a categorical one
                monotone.
        """
        names = list(kinds)
        given = params.monotone_constraints

        def named(parameter: str, item: str | int) -> str:
            if isinstance(item, int):
                if 0 <= item < len(names):
                    return names[item]
            elif item in kinds:
                return item
            hint = suggestion(item, names) if isinstance(item, str) else f" It has {len(names):,}."
            raise ParameterError(
                f"{parameter} has {item!r}, which is no feature of the model.{hint}"
            )

        pairs = given.items() if isinstance(given, dict) else enumerate(given)
        directions = {named("monotone_constraints", item): way for item, way in pairs}
        for name, way in directions.items():
            if way and kinds[name].is_coded:
                raise ParameterError(
                    f"{name!r} cannot be monotone, since lists and categories have no order."
                )
        sets = [
            frozenset(named("interaction_constraints", item) for item in some)
            for some in params.interaction_constraints
        ]
        return cls(directions, sets)


class Constraints:
    """Applies the constraints while trees grow. Features are numbered as in the store.

    It is made from the model's `columns`, the number of each of their features in the store, and
    how many features the store has.

    Attributes:
        features: A mask of the store's features that the model uses.
        directions: Each feature's monotone direction: 1, -1 or 0.
    """

    def __init__(
        self, named: NamedConstraints, columns: Sequence[Feature], numbers: Array, stored: int
    ) -> None:
        self.features = np.zeros(stored, bool)
        self.directions = np.zeros(stored, np.int8)
        self._siblings: dict[int, list[int]] = {}  # All the features of each encoded one's column.
        by_column = {}
        bounds = pairwise(feature_starts(columns).tolist())
        for column, (start, end) in zip(columns, bounds, strict=True):
            own = by_column[column.name] = numbers[start:end].tolist()
            direction = named.directions.get(column.name, 0)
            if column.encoder is not None:
                self._siblings |= dict.fromkeys(own, own)
                if direction:  # A split on the weekday, say, would break the order.
                    own = own[: column.encoder.rising_parts]
            self.features[own] = True
            self.directions[own] = direction
        self._sets = [
            frozenset(feature for name in names for feature in by_column[name])
            for names in named.interactions
        ]

    def restrict(self, level: Level, forest: Forest) -> Level:
        """Return `level` with each node's features narrowed by the interaction constraints.

        As in XGBoost, a node may use the features on its path from the root, and those of any
        interaction set that contains the whole path. The features of one column go together.
        """
        if not self._sets or not level.depth:
            return level
        ancestors = level.nodes
        features_above = []
        for _ in range(level.depth):
            ancestors = forest.parent_of[ancestors]
            features_above.append(forest.nodes["feature"][ancestors].tolist())
        paths = map(frozenset, zip(*features_above, strict=True))

        # Nodes with the same mask and the same features on their paths share a new mask.
        new_masks: dict[tuple[int, frozenset[int]], int] = {}
        keys = zip(level.mask_of_node.tolist(), paths, strict=True)
        mask_of_node = np.array([new_masks.setdefault(key, len(new_masks)) for key in keys])
        masks = np.zeros((len(new_masks), len(self.features)), bool)
        for mask, (old_mask, path) in zip(masks, new_masks, strict=True):
            sets_with_path = [features for features in self._sets if path <= features]
            siblings = [self._siblings[feature] for feature in path & self._siblings.keys()]
            allowed = list(path.union(*sets_with_path, *siblings))
            mask[allowed] = level.feature_masks[old_mask, allowed]
        return level._replace(feature_masks=masks, mask_of_node=mask_of_node)

    def separate(self, forest: Forest, children: Array, weights: Array) -> None:
        """Tighten the weight bounds of new `children` whose parent split on a monotone feature.

        `children` are sibling pairs, and `weights` are theirs. All the weights below two such
        siblings must stay on their own sides of the siblings' mean.
        """
        left = children[0::2]
        right = children[1::2]
        ways = self.directions[forest.nodes["feature"][forest.parent_of[left]]]
        middles = (weights[0::2] + weights[1::2]) / 2
        is_bound = ways != 0
        lower = np.where(ways > 0, left, right)
        upper = np.where(ways > 0, right, left)
        forest.weight_bounds[lower[is_bound], 1] = middles[is_bound]
        forest.weight_bounds[upper[is_bound], 0] = middles[is_bound]
