"""The initial model of a continued training, and how it is fitted to the new data."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ooc_storage import BlockStore, FeatureKind, Roles
from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.runtime.resources import Resources
from ooc_storage.text import look_up, pack_text, unpack_text

from ..ensemble.content import fingerprint
from ..ensemble.tree import Tree
from ..features.base import Feature, are_numbered
from ..features.encoded import feature_starts
from ..features.lists import refuse_longer_lists
from ..model.loading import parse_model, read_model_file
from ..model.model import Model, content_of
from ..objectives.base import Objective
from ..param_checks import MAX_BINS
from ..params import Params, inheriting

log = logging.getLogger("ooc_boost")


class InitialModel:
    """A model to which training adds rounds, like XGBoost's `xgb_model`.

    `given` is a `Model`, the path of a model file, a fitted estimator, or an XGBoost booster.
    `is_foreign` says that XGBoost trained it, so it lacks our description of the label.
    """

    def __init__(self, given: Any, resources: Resources) -> None:
        given = getattr(given, "model_", given)  # One of our estimators holds a `Model`.
        booster = given.get_booster() if hasattr(given, "get_booster") else given
        missing = getattr(given, "missing", None)
        if missing is not None and not math.isnan(missing):
            raise InputError(f"The estimator's missing={missing} is not supported. Only NaN is.")
        if isinstance(given, Model):
            content = content_of(given)
            self.content = content._replace(trees=list(content.trees))
            self.is_foreign = False
            return
        if hasattr(booster, "save_raw"):
            file = parse_model(bytes(booster.save_raw("json")), "The booster")
        elif isinstance(given, str | os.PathLike):
            file = read_model_file(given, resources)
        else:
            kind = type(given).__name__
            raise ParameterError(f"init_model must be a model or the path of one, not a {kind}.")
        self.content = file.content
        self.is_foreign = file.is_foreign
        best = file.attributes.get("best_iteration", "")
        if not best.isdecimal() or int(best) + 1 >= self.rounds:
            return
        # Go on from the model as it predicts: XGBoost's estimators stop at the best round, and
        # its boosters use every round.
        if booster is not given:
            kept_trees = (int(best) + 1) * self.content.objective.outputs
            del self.content.trees[kept_trees:]
        else:
            message = "XGBoost's best_iteration is %s, but all %s rounds are kept. Slice it to cut."
            log.warning(message, best, self.rounds)

    @property
    def rounds(self) -> int:
        """The number of rounds in the model."""
        return len(self.content.trees) // self.content.objective.outputs

    @property
    def digest(self) -> str:
        """A fingerprint of the model, by which a checkpoint recognises it."""
        return fingerprint(self.content)

    @property
    def is_unnamed(self) -> bool:
        """Whether the features have only XGBoost's default names: f0, f1, and so on."""
        return self.is_foreign and are_numbered(self.content.columns)

    def pass_on(self, params: Params) -> Params:
        """Return `params`, with the parameters that grew this model in place of the defaults.

        A schedule that is given is for the new rounds, so it is made to start after this model's.
        """
        if isinstance(params.learning_rate, tuple):
            rates = (params.rate_in(0),) * self.rounds + params.learning_rate
            params = replace(params, learning_rate=rates)
        return inheriting(params, self.content.params or {})

    def fill_in(self, params: Params) -> Params:
        """Return `params` with this model's objective, and those of its settings not given.

        An `objective`, `num_class` or `base_score` that contradicts the model is refused.
        """
        objective = self.content.objective
        start = self.content.base_score
        classes = objective.outputs if objective.is_multiclass else None
        for name, own in (("objective", objective.name), ("num_class", classes)):
            given = getattr(params, name)
            if given and own and given != own:
                raise ParameterError(f"The initial model has {name}={own!r}, not {given!r}.")
        if params.base_score not in (None, self.pass_on(Params()).base_score):
            asked = np.resize(np.array(params.base_score, np.float32), len(start))
            if (asked != start).any():
                raise ParameterError("The initial model has another base_score. Leave it out.")
        settings = {
            name: getattr(objective.settings, name)
            for name in objective.setting_names
            if getattr(params, name) is None
        }
        settings |= {"objective": objective.name, "num_class": classes or params.num_class}
        return replace(params, base_score=None, **settings)

    def kinds(self, offered: Sequence[str]) -> dict[str, FeatureKind]:
        """Return the names and kinds of the model's features.

        Unnamed features take the `offered` names in order, unless those include f0, f1, and so on.
        """
        names = [feature.name for feature in self.content.columns]
        if self.is_unnamed and not set(names).issubset(offered):
            if len(names) != len(offered):
                raise InputError(
                    f"The initial model has {len(names):,} features without names, and the data "
                    f"has {len(offered):,}. Name them in order, with --feature or features=."
                )
            names = list(offered)
        return {name: f.kind for name, f in zip(names, self.content.columns, strict=True)}

    def check_outputs(self, objective: Objective) -> None:
        """Refuse an objective whose labels or quantiles do not match the model's outputs."""
        outputs = self.content.objective.outputs
        if objective.outputs != outputs:
            raise InputError(
                f"The initial model has {outputs:,} outputs, and this training would have "
                f"{objective.outputs:,}. Give it as many labels or quantiles."
            )

    def check_base_margin(self, roles: Roles) -> None:
        """Refuse a training set that has a base margin if the model had none, or the reverse."""
        known = self.content.label
        known.require_base_margin(roles, "the training set")
        if known.base_margin is None and roles.base_margin is not None:
            raise InputError(
                "The initial model starts from its base_score, which the base margin "
                f"{roles.base_margin!r} would replace. Build the store without that."
            )

    def check_store(self, store: BlockStore) -> None:
        """Refuse training rows that this model would misread."""
        if not self.is_foreign:
            self.content.label.check_name(store)
        columns = store.manifest.column_names
        refuse_longer_lists(self.content.list_lengths, columns, store.description)
        if not (self.is_foreign and store.manifest.is_sparse):
            return
        # To XGBoost an absent entry of a sparse matrix is missing, and here it is zero.
        for tree in self.content.trees:
            splits = tree.nodes[tree.splits]
            zero_goes_left = splits["threshold"] > 0
            if (splits["default_left"] != zero_goes_left).any():
                raise InputError(
                    "XGBoost reads an absent entry of a sparse matrix as missing, and its model "
                    "sends those another way than zeros. Build the store from dense rows, with "
                    "NaN for what it took as missing."
                )

    def extended(self, features: Sequence[Feature]) -> tuple[list[Feature], list[Tree]]:
        """Merge the model's categories with the data's, and recode its trees to match.

        `features` are the data's, and start with this model's. Returns the merged features and the
        recoded trees, whose predictions are unchanged.
        """
        merged = list(features)
        recodings = {}
        starts = feature_starts(self.content.columns).tolist()
        for at, (old, new) in enumerate(zip(self.content.columns, features, strict=False)):
            if old.kind is not new.kind:  # The data has no value in it.
                merged[at] = replace(old, name=new.name)
            elif old.is_category:
                categories = _union(old.categories, new.categories)
                is_text = old.is_text or new.is_text
                merged[at] = replace(new, categories=categories, is_text=is_text)
                if not categories.equals(old.categories):
                    codes = look_up(old.categories, categories).astype(np.int32)
                    others = np.setdiff1d(np.arange(len(categories), dtype=np.int32), codes)
                    recodings[starts[at]] = codes, others
        return merged, [_recoded(tree, recodings) for tree in self.content.trees]


def _union(old: pa.Array, new: pa.Array) -> pa.Array:
    """Return the sorted union of two lists of categories. If it is too long, new ones are cut."""
    if len(old) > MAX_BINS:
        raise InputError(f"The initial model has a feature of more than {MAX_BINS:,} categories.")
    both = pa.concat_arrays([old, new]).unique()[:MAX_BINS]
    ordered = both.take(pc.sort_indices(both))
    # Repacking drops the null mask, which XGBoost does not accept.
    return unpack_text(*pack_text(ordered))


def _recoded(tree: Tree, recodings: Mapping[int, tuple[Array, Array]]) -> Tree:
    """Return `tree` with new category codes. Added categories go the way of missing values.

    By feature, `recodings` has the new code of each old category, and the added categories' codes.
    """
    sets = dict(tree.categories)
    for node, right_categories in tree.categories.items():
        feature, default_left = tree.nodes[["feature", "default_left"]][node].tolist()
        if feature in recodings:
            codes, others = recodings[feature]
            # The categories in a node's set go right.
            added = others[:0] if default_left else others
            sets[node] = np.union1d(codes[right_categories], added)
    return Tree(tree.nodes, sets)
