"""Every call that the package makes to its SQL functions, under the same names.

Those that take a user's arguments check them, so that a method and its async twin share the checks.
"""

# ruff: noqa: F403
from queuety_pg.database.queries.administration import *
from queuety_pg.database.queries.arguments import *
from queuety_pg.database.queries.dashboard import *
from queuety_pg.database.queries.dispatching import *
from queuety_pg.database.queries.job_pages import *
from queuety_pg.database.queries.middleware import *
from queuety_pg.database.queries.publishing import *
from queuety_pg.database.queries.reading import *
from queuety_pg.database.queries.repairing import *
from queuety_pg.database.queries.schedules import *
from queuety_pg.database.queries.steps import *
from queuety_pg.database.queries.worker import *
