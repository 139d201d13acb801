"""Every scenario, by the name that selects it."""

from benchmarks.scenarios import (
    backlog,
    limits,
    operators,
    peers,
    responsiveness,
    sql_dispatch,
    workflows,
)

SCENARIOS = {
    scenario.name: scenario
    for module in (peers, sql_dispatch, backlog, limits, responsiveness, workflows, operators)
    for scenario in module.SCENARIOS
}
