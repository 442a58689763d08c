"""What the benchmark runs: ooc-boost beside its peers, and beside itself without some feature."""

from dataclasses import dataclass, field, replace
from typing import Any

from .contestants import Trees


@dataclass(frozen=True)
class Contestant:
    library: str
    variant: str
    params: dict[str, Any] = field(default_factory=dict)
    tuning: dict[str, Any] = field(default_factory=dict)
    width: int = 0  # If it has a table of its own.


@dataclass(frozen=True)
class Workload:
    shape: str
    rows: int
    rounds: int
    contestants: list[Contestant]  # The ratios are to the first.
    trees: tuple[Trees, ...] = (Trees(depth=6),)
    sparse_width: int = 0  # If the table is a SciPy matrix, and not Parquet.
    memory_limit: str | None = None
    is_cold: bool = False


def _ours(variant: str, tuning: dict[str, Any] | None = None, **params: Any) -> Contestant:
    return Contestant("ooc-boost", variant, params, tuning or {})


def _beside_xgboost(method: str) -> list[Contestant]:
    return [Contestant(name, method, {"tree_method": method}) for name in ("ooc-boost", "XGBoost")]


def _proposals(eps: float) -> list[Contestant]:
    return [
        _ours(f"{kind}, eps {eps}", tree_method="approx", proposal=kind, sketch_eps=eps)
        for kind in ("global", "local")
    ]


def _reading(method: str) -> list[Contestant]:
    raw = {"compresses": False}
    waiting = {"prefetches": False}
    variants = {
        "": {},
        ", no compression": raw,
        ", no prefetch": waiting,
        ", neither": raw | waiting,
    }
    return [_ours(method + name, tuning, tree_method=method) for name, tuning in variants.items()]


_LIGHTGBM = [
    Contestant("LightGBM", "plain"),
    Contestant("LightGBM", "quantized", {"use_quantized_grad": True}),
]
_HIST = [*_beside_xgboost("hist"), *_LIGHTGBM, Contestant("CatBoost", "symmetric")]
_EXACT = _ours("exact", tree_method="exact")
_METHODS = [_HIST[0], _ours("approx", tree_method="approx"), _EXACT]
_DENSE = {"skips_zeros": False}
_SPARSE = [
    _HIST[0],
    _ours("hist, no bundling", enable_bundle=False),
    _ours("hist, dense scanning", _DENSE),
    *_HIST[1:],
]
_SIZES = (Trees(depth=6), Trees(depth=8), Trees(depth=10), Trees(leaves=255))
_GOSS = [
    _ours("goss", sampling_method="goss"),
    _ours("gradient_based 0.3", sampling_method="gradient_based", subsample=0.3),
    _ours("uniform 0.3", subsample=0.3),
    _ours("unsampled"),
    Contestant("LightGBM", "goss", {"data_sample_strategy": "goss"}),
]
_ONE_AT_A_TIME = {"gather_rows": 1}

WORKLOADS = {
    "hist": Workload("higgs", 10_000_000, 10, _HIST, _SIZES),
    "exact": Workload("higgs", 1_000_000, 5, _beside_xgboost("exact")),
    "approx": Workload("higgs", 1_000_000, 10, _beside_xgboost("approx")),
    "clicks": Workload("coarse-clicks", 10_000_000, 10, _HIST, (Trees(depth=8),)),
    "exact-10M": Workload("higgs", 10_000_000, 2, _beside_xgboost("exact")),
    "approx-10M": Workload("higgs", 10_000_000, 4, _beside_xgboost("approx")),
    "mixed": Workload("mixed", 2_000_000, 20, _HIST[:3]),
    "wide": Workload("wide", 300_000, 10, _HIST),
    "goss": Workload("higgs", 10_000_000, 200, _GOSS),
    "onehot": Workload("onehot", 2_000_000, 10, _SPARSE, sparse_width=1000),
    "onehot-parquet": Workload("onehot", 2_000_000, 10, [*_SPARSE[:3], *_LIGHTGBM]),
    "onehot-exact": Workload(
        "onehot",
        2_000_000,
        3,
        [_EXACT, replace(_EXACT, variant="exact, 10,000 columns", width=10_000)],
        sparse_width=1000,
    ),
    "terms": Workload("terms", 1_000_000, 5, _HIST, sparse_width=10_000),
    # The limit leaves room in 1 GiB for the interpreter and the matrix.
    **{
        f"{shape}-100K": Workload(
            shape, 1_000_000, 3, _METHODS, sparse_width=100_000, memory_limit="700MiB"
        )
        for shape in ("onehot", "terms")
    },
    "proposals": Workload("higgs", 300_000, 60, [_EXACT, *_proposals(0.3), *_proposals(0.05)]),
    "sparse-exact": Workload(
        "onehot",
        100_000,
        3,
        [_EXACT, replace(_EXACT, variant="exact, dense scanning", tuning=_DENSE)],
        sparse_width=1000,
    ),
    "gathering": Workload(
        "higgs",
        10_000_000,
        2,
        [_EXACT, replace(_EXACT, variant="exact, a row at a time", tuning=_ONE_AT_A_TIME)],
    ),
    "block-size": Workload(
        "higgs",
        2_000_000,
        10,
        [_ours(f"hist, 2^{n} rows", {"block_size": 1 << n}) for n in range(16, 11, -1)],
    ),
    "cold-hist": Workload(
        "higgs", 10_000_000, 4, _reading("hist"), memory_limit="300MiB", is_cold=True
    ),
    "cold-approx": Workload(
        "higgs", 5_000_000, 4, _reading("approx"), memory_limit="400MiB", is_cold=True
    ),
}
