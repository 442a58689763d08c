"""A model that training goes on from. New data may bring it new categories."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ooc_storage.arrays import Array
from ooc_storage.errors import InputError, ParameterError
from ooc_storage.format.manifest import FeatureKind
from ooc_storage.format.text import look_up, pack_text, unpack_text
from ooc_storage.runtime.resources import Resources
from ooc_storage.sources.columns import refuse_longer_lists
from ooc_storage.sources.targets import Roles
from ooc_storage.store.block_store import BlockStore

from ..ensemble.content import fingerprint
from ..ensemble.tree import Tree
from ..features.base import Feature
from ..model.loading import parse_model, read_model_file
from ..model.model import Model, content_of
from ..params import MAX_BINS, Params, inheriting

log = logging.getLogger("ooc_boost")


class InitialModel:
    def __init__(self, given: Any, resources: Resources) -> None:
        """From a `Model`, a file, an estimator, or one of XGBoost's boosters."""
        given = getattr(given, "model_", given)
        booster = given.get_booster() if hasattr(given, "get_booster") else given
        if (missing := getattr(given, "missing", None)) is not None and not math.isnan(missing):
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
        # The model is the one that predicts: an estimator stops at the best round, a booster not.
        if booster is not given:
            del self.content.trees[(int(best) + 1) * self.content.objective.outputs :]
        else:
            message = "XGBoost's best_iteration is %s, but all %s rounds are kept. Slice it to cut."
            log.warning(message, best, self.rounds)

    @property
    def rounds(self) -> int:
        return len(self.content.trees) // self.content.objective.outputs

    @property
    def digest(self) -> str:
        return fingerprint(self.content)

    @property
    def is_unnamed(self) -> bool:
        features = self.content.features
        return self.is_foreign and all(f.name == f"f{at}" for at, f in enumerate(features))

    def pass_on(self, params: Params) -> Params:
        """The parameters that grew this model take the place of the defaults."""
        return inheriting(params, self.content.params or {})

    def fill_in(self, params: Params) -> Params:
        """The objective is the model's, as are those of its settings that are not given."""
        objective = self.content.objective
        start = self.content.base_score
        classes = objective.outputs if objective.is_multiclass else None
        for name, own in (("objective", objective.name), ("num_class", classes)):
            if (given := getattr(params, name)) and own and given != own:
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
        """Its features. If they have no names, they are the `offered` ones, in order."""
        names = [feature.name for feature in self.content.features]
        if self.is_unnamed and not set(names).issubset(offered):
            if len(names) != len(offered):
                raise InputError(
                    f"The initial model has {len(names):,} features without names, and the data "
                    f"has {len(offered):,}. Name them in order, with --feature or features=."
                )
            names = list(offered)
        return {name: f.kind for name, f in zip(names, self.content.features, strict=True)}

    def check_base_margin(self, roles: Roles) -> None:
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
        # To XGBoost an absent entry of a sparse matrix is missing, and here it is zero.
        for tree in self.content.trees if self.is_foreign and store.manifest.is_sparse else ():
            splits = tree.nodes[tree.splits]
            if (splits["default_left"] != (splits["threshold"] > 0)).any():
                raise InputError(
                    "XGBoost reads an absent entry of a sparse matrix as missing, and its model "
                    "sends those another way than zeros. Build the store from dense rows, with "
                    "NaN for what it took as missing."
                )

    def extended(self, features: Sequence[Feature]) -> tuple[list[Feature], list[Tree]]:
        """`features` are the data's, and start with this model's. Predictions do not change."""
        merged = list(features)
        recodings = {}
        for at, (old, new) in enumerate(zip(self.content.features, features, strict=False)):
            if old.kind is not new.kind:  # The data has no value in it.
                merged[at] = replace(old, name=new.name)
            elif old.is_category:
                merged[at] = replace(new, categories=_union(old.categories, new.categories))
                merged[at] = replace(merged[at], is_text=old.is_text or new.is_text)
                if not merged[at].categories.equals(old.categories):
                    codes = look_up(old.categories, merged[at].categories).astype(np.int32)
                    others = np.setdiff1d(
                        np.arange(len(merged[at].categories), dtype=np.int32), codes
                    )
                    recodings[at] = codes, others
        return merged, [_recoded(tree, recodings) for tree in self.content.trees]


def _union(old: pa.Array, new: pa.Array) -> pa.Array:
    if len(old) > MAX_BINS:
        raise InputError(f"The initial model has a feature of more than {MAX_BINS:,} categories.")
    both = pa.concat_arrays([old, new]).unique()[:MAX_BINS]
    return unpack_text(*pack_text(both.take(pc.sort_indices(both))))  # XGBoost takes no null mask.


def _recoded(tree: Tree, recodings: Mapping[int, tuple[Array, Array]]) -> Tree:
    """A category that the tree did not know goes on to go the way of missing values."""
    sets = dict(tree.categories)
    for node, listed in tree.categories.items():
        feature, default_left = tree.nodes[["feature", "default_left"]][node].tolist()
        if feature in recodings:
            codes, others = recodings[feature]
            sets[node] = np.union1d(codes[listed], others[:0] if default_left else others)
    return Tree(tree.nodes, sets)
