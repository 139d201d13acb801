"""Finding the app that `--app MODULE:NAME` names."""

import importlib
import inspect
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType

from queuety_pg.app import Queuety
from queuety_pg.values.errors import InvalidInput


def load_app(location: str) -> Queuety:
    module_name, _, name = location.partition(":")
    if not all(part.isidentifier() for part in module_name.split(".")) or module_name.endswith(
        ".py"
    ):
        raise InvalidInput(f"--app must be MODULE:NAME, such as tasks:app, got {location!r}")
    if (here := os.getcwd()) not in sys.path[:-1]:  # noqa: PTH109
        sys.path.insert(0, here)
    _StandardLibraryFirst.install(here)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # a fault inside the module, whose traceback its author needs
        raise InvalidInput(
            f"--app: there is no module {module_name!r} in {here} or installed; install the"
            " project, or name the folder that holds the module, as with PYTHONPATH=src"
        ) from None

    app = getattr(module, name or "app", None)
    if not isinstance(app, Queuety):
        apps = [key for key, value in vars(module).items() if isinstance(value, Queuety)]
        hint = f"did you mean {module_name}:{apps[0]}?" if apps else "create one with Queuety()"
        raise InvalidInput(
            f"--app: {module_name} has no Queuety app named {name or 'app'!r}; {hint}"
        )
    return app


class _StandardLibraryFirst:
    """Keeps a project's `queue.py` or `email.py` from standing in for the standard library's.

    The project's folder leads the import path, as it does for a script. But such a module is found
    there only if the project's own code asks for it, or `--app` does.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder

    @classmethod
    def install(cls, folder: str) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, cls)]
        sys.meta_path.insert(sys.meta_path.index(PathFinder), cls(folder))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in sys.stdlib_module_names or self._is_project(inspect.currentframe()):
            return None
        return PathFinder.find_spec(name, [p for p in sys.path if p not in ("", self.folder)])

    def _is_project(self, own_frame: FrameType | None) -> bool:
        """Whether the import that this frame serves was made by the project."""
        frame = own_frame and own_frame.f_back
        while frame and _package_of(frame) in ("importlib", "_frozen_importlib"):
            frame = frame.f_back
        if frame is None or frame.f_code is load_app.__code__:
            return True
        # A virtual environment may lie in the folder too, so the package has to be at its top.
        file, top = Path(frame.f_code.co_filename), Path(self.folder, _package_of(frame))
        return file.parent == top.parent or file.is_relative_to(top)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
