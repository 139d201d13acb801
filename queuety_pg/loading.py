"""Finding the app that `--app MODULE:NAME` names."""

import importlib
import os
import sys

from queuety_pg.app import Queuety
from queuety_pg.values.errors import InvalidInput


def load_app(location: str) -> Queuety:
    module_name, _, name = location.partition(":")
    if not all(part.isidentifier() for part in module_name.split(".")) or module_name.endswith(
        ".py"
    ):
        raise InvalidInput(f"--app must be MODULE:NAME, such as tasks:app, got {location!r}")
    if (here := os.getcwd()) not in sys.path:  # noqa: PTH109
        sys.path.insert(0, here)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # a fault inside the module, whose traceback its author needs
        raise InvalidInput(
            f"--app: there is no module {module_name!r} in {here} or installed"
        ) from None

    app = getattr(module, name or "app", None)
    if not isinstance(app, Queuety):
        apps = [key for key, value in vars(module).items() if isinstance(value, Queuety)]
        hint = f"did you mean {module_name}:{apps[0]}?" if apps else "create one with Queuety()"
        raise InvalidInput(
            f"--app: {module_name} has no Queuety app named {name or 'app'!r}; {hint}"
        )
    return app
