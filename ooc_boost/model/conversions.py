"""A model as XGBoost's or Treelite's own object."""

import json
import logging
from typing import Any

from ooc_storage.errors import missing_extra

from ..ensemble.content import ModelContent
from .saving import announce_other_predictions, json_pieces

log = logging.getLogger("ooc_boost")


def to_xgboost(content: ModelContent) -> Any:
    """Return an `xgboost.Booster` with the model's trees."""
    try:
        import xgboost
    except ImportError as error:
        raise missing_extra("Model.to_xgboost", "xgboost", "xgboost") from error
    _announce(content, "XGBoost")
    return xgboost.Booster(model_file=bytearray("".join(json_pieces(content, {})), "utf-8"))


def to_treelite(content: ModelContent) -> Any:
    """Return a `treelite.Model` with the model's trees, which takes categories as their codes."""
    try:
        import treelite
    except ImportError as error:
        raise missing_extra("Model.to_treelite", "treelite", "treelite") from error
    _announce(content, "Treelite")
    document = json.loads("".join(json_pieces(content, {})))
    learner = document["learner"]
    del learner["gradient_booster"]["model"]["cats"]  # Treelite refuses categories' names.
    learner["attributes"] = {}  # It has no use for the encoders.
    return treelite.frontend.from_xgboost_json(json.dumps(document))


def _announce(content: ModelContent, library: str) -> None:
    announce_other_predictions(content, library)
    if content.label.base_margin is not None:
        message = "%s does not read the base margin %r from the rows. Add it to the margins."
        log.warning(message, library, content.label.base_margin)
