"""The role that a DSN asks for, taken anew in each transaction.

PgBouncer refuses a role among the start-up options, and after a plain SET ROLE it would hand the
role on to its next client.
"""

import re

from psycopg.conninfo import conninfo_to_dict, make_conninfo

_ROLE_OPTION = re.compile(r"(?:^|\s)-c role=((?:\\.|[^\s\\])+)$")


def split_role(conninfo: str) -> tuple[str, str]:
    """The connection string without its role, and the SQL that must begin each transaction."""
    parameters = conninfo_to_dict(conninfo)
    options = str(parameters.pop("options", ""))
    if not (found := _ROLE_OPTION.search(options)):
        return conninfo, ""
    role = re.sub(r"\\(.)", r"\1", found[1])
    # These are spelled by their code points, since psycopg would take % for a placeholder.
    name = re.sub(r'[%"\\]', lambda special: f"\\{ord(special[0]):04X}", role)
    others = options[: found.start()].strip() or None
    return make_conninfo("", **parameters, options=others), f'SET LOCAL ROLE U&"{name}"; '
