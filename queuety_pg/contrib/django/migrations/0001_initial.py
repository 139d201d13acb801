from typing import Any

from django.db import migrations

from queuety_pg.contrib.django import configuration
from queuety_pg.database.caller_migration import migrate_on


def install(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.alias == configuration.alias():
        migrate_on(schema_editor.connection)


class Migration(migrations.Migration):
    initial = True
    # Going back keeps the schema, since dropping it would take the waiting jobs along.
    operations = (migrations.RunPython(install, migrations.RunPython.noop),)
