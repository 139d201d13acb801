"""A child costs the same however long its list is. Judged by buffers and rows."""

import pytest

from tests.sql.test_claim_plan import cost_of
from tests.support.runs import Family, children_of, items


def cost_of_a_child(db, family, count, order):
    parent = family.start()
    costs = [cost_of(db, lambda: family.wait_on(parent, items(count)))]
    family.claim_children()
    children = children_of(db, parent)[::order]

    def end(some):
        family.complete(dict.fromkeys(some, "done"))
        family.parents.exchange()

    for start in range(0, count, 100):
        costs.append(cost_of(db, lambda start=start: end(children[start : start + 100])))
    family.resume(parent)
    costs.append(cost_of(db, lambda: (family.ask(parent), family.values(parent))))
    assert [value for page in family.values(parent) for value in page] == ["done"] * count
    family.complete({parent: None})
    return [sum(column) / count for column in zip(*costs, strict=True)]


@pytest.mark.parametrize("order", [1, -1], ids=["first to last", "last to first"])
def test_a_child_of_ten_thousand_costs_as_much_as_one_of_a_thousand(db, order):
    family = Family(db)
    db.execute("ANALYZE")  # so that plans are made for empty tables
    few = cost_of_a_child(db, family, 1000, order)
    many = cost_of_a_child(db, family, 10_000, order)
    assert 0 < many[0] <= 1.5 * few[0] and 0 < many[1] <= 1.5 * few[1]
