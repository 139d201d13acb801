"""Every scenario, by the name that selects it."""

from benchmarks.scenarios import (
    backlog,
    limits,
    memory,
    operators,
    peers,
    release,
    responsiveness,
    sql_dispatch,
    stopping,
    workflows,
)

_MODULES = (
    peers,
    release,
    sql_dispatch,
    backlog,
    memory,
    limits,
    responsiveness,
    stopping,
    workflows,
    operators,
)
SCENARIOS = {scenario.name: scenario for module in _MODULES for scenario in module.SCENARIOS}
