"""The memory budget's own arithmetic and wording."""

import re

import pytest

from ooc_storage.errors import MemoryLimitError
from ooc_storage.runtime.budget import MemoryBudget, MemoryLimit, Need
from ooc_storage.runtime.memory import memory_in_use
from ooc_storage.sizes import MIB

GIB = 1024 * MIB


def budget_of(limit):
    """As for a call in Python, whose limit is for what it adds to the process."""
    return MemoryBudget(MemoryLimit(limit, memory_in_use() + limit), "The job")


def refusal_of(needs, limit=GIB, **options):
    with pytest.raises(MemoryLimitError) as caught:
        budget_of(limit).check(needs, **options)
    return caught.value


@pytest.mark.parametrize(("limit_gib", "threads"), [(3.5, 1), (5.5, 2), (6.5, 2), (100, 4)])
def test_a_job_gets_the_threads_that_fit(limit_gib, threads):
    budget = budget_of(int(limit_gib * GIB))
    needs = [Need("once", GIB), Need("each", 2 * GIB, per_thread=True)]
    assert budget.require(needs, most_threads=4) == threads
    assert budget.committed == pytest.approx((1 + 2 * threads) * GIB, abs=16 * MIB)


def test_what_is_taken_is_never_more_than_is_spare():
    budget = budget_of(8 * GIB)
    assert budget.take("all that it wants", GIB) == GIB
    assert budget.take("half of the rest", 9 * GIB, share=0.5) == pytest.approx(3.5 * GIB, rel=0.01)
    assert budget.take("the rest", 9 * GIB) == pytest.approx(3.5 * GIB, rel=0.01)
    assert budget.take("nothing", 1) == 0
    budget.release_all()
    assert budget.fits([Need("nearly everything", 7 * GIB)])


def test_a_refusal_names_the_three_largest_causes_and_their_remedies():
    needs = [
        Need("crumbs", MIB, advice="sweep them up"),
        Need("the nodes", GIB, advice="lower max_depth"),
        Need("text", 2 * GIB, per_thread=True),
        Need("the nodes", GIB),
        Need("the index", 500 * MIB),
    ]
    message = str(refusal_of(needs, threads=2))
    assert re.fullmatch(
        r"The job needs a memory limit of 6,6\d\d MiB, but the limit is 1,024 MiB\. "
        r"The largest parts are text \(4,096 MiB\), the nodes \(2,048 MiB\) and the index "
        r"\(500 MiB\)\. Raise the limit, or lower max_depth\.",
        message,
    )


def test_the_quoted_limit_holds_the_worst_case_and_little_more():
    known, worst = [Need("nodes", 2 * GIB)], [Need("nodes", 5 * GIB)]
    error = refusal_of(known, at_most=worst)
    assert budget_of(error.enough).fits(worst)
    assert not budget_of(error.enough - 48 * MIB).fits(worst)
    assert re.search(r"not known yet, and 2,0\d\d MiB may do\.$", str(error))


def test_a_worst_case_that_does_not_fit_is_no_reason_to_refuse():
    budget = budget_of(GIB)
    budget.check([Need("nodes", MIB)], at_most=[Need("nodes", 5 * GIB)])
    assert budget.spare > 0.9 * GIB
