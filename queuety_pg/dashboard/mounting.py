"""The dashboard's place inside the site that mounts it."""

from starlette.applications import Starlette
from starlette.types import Receive, Scope, Send

PREFIX = "queuety.prefix"
SITE = "queuety.site"


class MountedApp(Starlette):
    """Notes in the scope what Starlette is about to overwrite."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope = {**scope, **_with_whole_path(scope)}
            scope[PREFIX] = scope["root_path"]
            scope[SITE] = scope.get("app", self)
        await super().__call__(scope, receive, send)


def _with_whole_path(scope: Scope) -> dict[str, str]:
    """Routing takes the root path for the start of the path. That is not so under
    `FastAPI(root_path=...)`, which names a part that a proxy has already removed."""
    path, root_path = scope["path"], scope.get("root_path", "")
    if f"{path}/".startswith(f"{root_path}/"):
        return {"path": path, "root_path": root_path}
    site_root = scope.get("app_root_path", root_path)
    removed = site_root.rstrip("/")
    return {"path": removed + path, "root_path": removed + root_path.removeprefix(site_root)}
