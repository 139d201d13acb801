"""Every scenario, by the name that selects it."""

from benchmarks.scenarios import backlog, limits, peers, responsiveness, sql_dispatch, workflows

SCENARIOS = {
    scenario.name: scenario
    for module in (peers, sql_dispatch, backlog, limits, responsiveness, workflows)
    for scenario in module.SCENARIOS
}
