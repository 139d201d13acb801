"""The kinds of limit, under the keys that `queuety.find_limits` gives them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LimitKind:
    key: str
    label: str
    title: str  # a name follows it
    job_filter: str  # the filter that finds its jobs by that name
    unit: str

    @property
    def has_window(self) -> bool:
        return self.key in ("key", "handler")

    @property
    def is_budget(self) -> bool:
        return self.key.endswith("budget")


LIMIT_KINDS = {
    kind.key: kind
    for kind in (
        LimitKind("group", "Concurrency", "concurrency limit of group", "group", "Jobs at once"),
        LimitKind("key", "Rate", "rate limit of key", "rate_key", "Starts"),
        LimitKind("handler", "Handler rate", "rate limit of handler", "rate_handler", "Starts"),
        LimitKind("group budget", "Group budget", "budget of group", "group", "Cost units"),
        LimitKind("queue budget", "Queue budget", "budget of queue", "queue", "Cost units"),
    )
}
