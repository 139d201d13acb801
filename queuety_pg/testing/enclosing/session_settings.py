"""Putting a session's settings back as they were.

PostgreSQL does not list settings of a user's own making, such as `app.tenant`, so those are missed.
"""

import json

from queuety_pg.database.call import Call

Settings = dict[str, str]

_CHANGED = "SELECT name FROM pg_catalog.pg_settings WHERE source = 'session' UNION SELECT 'role'"


def read() -> Call[Settings]:
    return Call(f"(SELECT json_object_agg(name, current_setting(name)) FROM ({_CHANGED}) changed)")


def restore(settings: Settings) -> Call[int]:
    """A setting that is not among them is given NULL, which resets it."""
    return Call(
        f"""(SELECT count(set_config(name, old.value, true))
        FROM ({_CHANGED}) changed FULL JOIN json_each_text(%s::json) old (name, value) USING (name)
        WHERE current_setting(name) IS DISTINCT FROM old.value)""",
        [json.dumps(settings)],
    )
