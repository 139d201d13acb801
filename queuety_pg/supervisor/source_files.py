"""Which files are the project's code, for `work --reload`."""

import importlib.util
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "node_modules"}
_OWN_FOLDER = Path(__file__).resolve().parents[2]  # on the import path, in an editable install


class SourceFiles:
    def __init__(self, more_folders: Iterable[Path]) -> None:
        folders = [Path.cwd(), *more_folders, *_projects_on_import_path()]
        self._folders = {folder.resolve() for folder in folders}
        self.roots = sorted(f for f in self._folders if self._folders.isdisjoint(f.parents))

    def among(self, changed: Iterable[str]) -> set[Path]:
        return {path for path in map(Path, changed) if self._is_source(path)}

    def inside(self, folders: Iterable[str]) -> set[Path]:
        """A folder that is new may have come with files, of which there is no other notice."""
        found: set[Path] = set()
        for folder in filter(self._is_in_project, map(Path, folders)):
            with suppress(OSError):  # it is no folder, or has gone again
                found.update(filter(self._is_source, folder.rglob("*.py")))
        return found

    def _is_source(self, path: Path) -> bool:
        return path.suffix == ".py" and self._is_in_project(path)

    def _is_in_project(self, path: Path) -> bool:
        """Only the part below a watched folder counts, since that may itself be a hidden one."""
        return any(
            not any(map(_is_left_out, path.relative_to(folder).parts))
            for folder in self._folders
            if path.is_relative_to(folder)
        )


def _is_left_out(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__" or name in _LIBRARY_FOLDERS


def _projects_on_import_path() -> list[Path]:
    """Such as PYTHONPATH's folders, those of editable installs, and the one with manage.py."""
    pythons = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "scripts")]
    return [
        folder
        for folder in (Path(entry).resolve() for entry in sys.path)
        if folder.is_dir()
        and folder != _OWN_FOLDER
        and _LIBRARY_FOLDERS.isdisjoint(folder.parts)
        and not any(map(folder.is_relative_to, pythons))
    ]


def forget_bytecode(source: Path) -> None:
    """Python takes a .pyc for current if the source's size and second of change are the same."""
    with suppress(OSError):
        Path(importlib.util.cache_from_source(str(source))).unlink()
