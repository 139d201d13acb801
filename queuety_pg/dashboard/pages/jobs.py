"""The list of jobs.

A request searches one bounded piece. If that leaves the page short, the page links to the next
piece, in an address that carries what was `found` and the id to go on `below`.
"""

from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from queuety_pg.dashboard.filters import CHOICES, TypedFilter
from queuety_pg.dashboard.id_ranges import from_ranges, to_ranges
from queuety_pg.dashboard.pages import bulk
from queuety_pg.dashboard.rendering import link, render
from queuety_pg.dashboard.requests import ask, query_id
from queuety_pg.database import queries
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.job_filter import JobFilter

_PAGE = 50


@dataclass(frozen=True)
class Search:
    jobs: list[dict[str, Any]]
    before: int | None  # where the page starts, if it is not the first
    next: int | None  # older jobs are yet to be searched
    percent: int  # of all stored ids, those that have been passed
    is_continued: bool

    @property
    def goes_on(self) -> bool:
        return self.next is not None and len(self.jobs) < _PAGE

    @property
    def found(self) -> str | None:
        return to_ranges(job["id"] for job in self.jobs) or None

    @property
    def may_match(self) -> bool:
        """Whether any job could match, on this page or another."""
        return bool(self.jobs or self.next or self.before)

    @property
    def is_deep(self) -> bool:
        return self.goes_on or self.is_continued


async def jobs(request: Request) -> Response:
    if job_id := query_id(request, "id"):
        return RedirectResponse(link(request, f"/jobs/{job_id}"), 303)
    typed = TypedFilter.of(request, "id", "before", "below", "found")
    form = {"typed": typed, "choices": CHOICES}
    try:
        wanted = typed.checked()
        search = await _search(request, wanted)
    except InvalidInput as error:
        return render(request, "jobs", 400, problem=str(error), **form)
    return render(
        request,
        "jobs",
        refreshes=not search.is_deep,
        problem=None,
        search=search,
        verbs=[] if typed.ignored else bulk.verbs_for(wanted),
        **form,
    )


async def _search(request: Request, wanted: JobFilter) -> Search:
    before, below = query_id(request, "before"), query_id(request, "below")
    found = from_ranges("found", request.query_params.get("found", ""), _PAGE - 1)
    kept = await ask(request, queries.dashboard_jobs(found)) if found else []
    piece = await ask(request, queries.find_jobs(wanted, below or before, _PAGE - len(kept)))
    return Search(kept + piece["jobs"], before, piece["next"], _percent(piece), below is not None)


def _percent(piece: dict[str, Any]) -> int:
    if piece["next"] is None:
        return 100
    newest, oldest = piece["newest_id"], piece["oldest_id"]
    return min(int(100 * (newest + 1 - piece["next"]) / (newest + 1 - oldest)), 99)


ROUTES = [
    Route("/jobs", jobs),
]
