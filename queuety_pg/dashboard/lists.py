"""The search and the paging of lists that are short enough to page by position."""

from dataclasses import dataclass

from starlette.requests import Request

from queuety_pg.dashboard.requests import query_id
from queuety_pg.values.checks import refuse, to_name

_LAST_PAGE = 10_000


def query_text(request: Request, key: str) -> str | None:
    """Without stray spaces, unless a link says that they are part of a name."""
    text = request.query_params.get(key, "")
    text = text if request.query_params.get("exact") else text.strip()
    return to_name(key, text) if text else None


@dataclass(frozen=True)
class Page:
    number: int  # from 1
    size: int = 50

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return self.number * self.size


def query_page(request: Request) -> Page:
    number = query_id(request, "page") or 1
    if number > _LAST_PAGE:
        refuse("page", f"at most {_LAST_PAGE}", number)
    return Page(number)
