"""Making a worker's call commit before its reply is sent.

PostgreSQL sends a statement's rows first, and commits afterwards. If a reply filled the socket of a
frozen worker, the call would keep its locks: on limits, on the lines of all order keys, and on the
worker itself, which then could not even be recovered. So the reply waits in a setting until the
commit. It is all one round trip, and so stays on one server connection of a pooler.
"""

from typing import Any

from queuety_pg.database.call import Call

# BEGIN comes after the call, so that an error in the call leaves no transaction to roll back.
# Unlike SELECT, SHOW holds no snapshot, which would keep VACUUM from its work. A timeout could only
# lose the reply of a call that has taken effect, and so could temp_file_limit, since SHOW writes a
# reply that is larger than work_mem to a file.
_STATEMENTS = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
    "SELECT pg_catalog.set_config('queuety.reply', pg_catalog.to_json({})::text, false) IS NULL; "
    "BEGIN; COMMIT; "
    "SET LOCAL statement_timeout = 0; SET LOCAL work_mem = '2047MB'; "
    "SHOW queuety.reply; RESET queuety.reply"
)


def committing_first(call: Call[Any]) -> str:
    """The statements for a call. SHOW gives an empty text if its value was NULL."""
    return _STATEMENTS.format(call.expression)
