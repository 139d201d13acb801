"""Keeps prometheus-client's files in memory, for a system that has no folder to write to.

The library wants a file for each process and kind of metric. Here a process has one anonymous file,
in which each key begins with the name of the file that it stands for. The library has no setting
for this, so its class for files is replaced.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from prometheus_client import Metric, multiprocess, values
from prometheus_client.mmap_dict import MmapedDict
from prometheus_client.registry import Collector

from queuety_pg.worker.shared_state import anonymous_file

_File: Any = MmapedDict  # it has no annotations


def new_file() -> int:
    descriptor = anonymous_file()
    _File(_path(descriptor)).close()  # this gives it its header
    return descriptor


def write_metrics_to(descriptor: int) -> None:
    """For a worker process. What a process that it forks counts is lost."""
    pid, file = os.getpid(), _File(_path(descriptor))
    for key, *_ in list(file.read_all_values()):
        if key.startswith("gauge_live"):  # the process that set it has gone
            file.write_value(key, 0.0, 0.0)

    def open_part(path: str) -> SimpleNamespace:
        whole = file if os.getpid() == pid else _File(_path(new_file()))
        name = path.rpartition("/")[2]
        return SimpleNamespace(
            read_value=lambda key: whole.read_value(f"{name} {key}"),
            write_value=lambda key, *value: whole.write_value(f"{name} {key}", *value),
            close=lambda: None,
        )

    vars(values)["MmapedDict"] = open_part
    # It reads its folder from the environment. The programs that we start must not find one there.
    vars(values)["os"] = SimpleNamespace(path=os.path, environ={"PROMETHEUS_MULTIPROC_DIR": "/"})


class InMemoryCollector(Collector):
    """For the supervisor."""

    def __init__(self, descriptors: list[int]) -> None:
        self._descriptors = descriptors
        vars(multiprocess)["MmapedDict"] = SimpleNamespace(
            read_all_values_from_file=lambda part: part.entries
        )

    def collect(self) -> Iterable[Metric]:
        return multiprocess.MultiProcessCollector.merge(self._parts())  # type: ignore[no-untyped-call, no-any-return]

    def _parts(self) -> Iterator["_Part"]:
        entries = defaultdict(list)
        for descriptor in self._descriptors:
            for named_key, *rest in _File.read_all_values_from_file(_path(descriptor)):
                name, key = named_key.split(" ", 1)
                entries[name].append((key, *rest))
        for name in entries:
            part = _Part(name)
            part.entries = entries[name]
            yield part


class _Part(str):
    """The name of a file, which brings its contents along."""

    entries: list[tuple[Any, ...]]


def _path(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"
