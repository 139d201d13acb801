"""Every scenario, by the name that selects it."""

from benchmarks.scenarios import (
    backlog,
    dependencies,
    expiry,
    features,
    idle_tenants,
    limits,
    lone_job,
    memory,
    operators,
    peers,
    release,
    responsiveness,
    service,
    sql_dispatch,
    stopping,
    upgrade,
)

_MODULES = (
    service,
    peers,
    release,
    features,
    idle_tenants,
    expiry,
    lone_job,
    upgrade,
    sql_dispatch,
    backlog,
    memory,
    limits,
    responsiveness,
    stopping,
    dependencies,
    operators,
)
SCENARIOS = {scenario.name: scenario for module in _MODULES for scenario in module.SCENARIOS}
