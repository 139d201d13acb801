"""Seeing the statements that Django or SQLAlchemy runs on a test's connection."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from queuety_pg.running.bridge import Interrupted

Observer = Callable[[str], None]  # takes a statement


def watch_django(execute_wrapper: Any, observe: Observer) -> AbstractContextManager[None]:
    def around(execute: Any, statement: object, *rest: Any) -> Any:
        observe(str(statement))
        return execute(statement, *rest)

    return execute_wrapper(around)  # type: ignore[no-any-return]


@contextmanager
def watch_sqlalchemy(
    connection: Any, await_statement: Callable[[], None], observe: Observer
) -> Iterator[None]:
    from sqlalchemy import event

    def before(connection: Any, cursor: Any, statement: str, *_: Any) -> None:
        observe(statement)

    def keep_open(context: Any) -> None:
        """SQLAlchemy would close a connection that a timeout interrupts, transaction and all."""
        if context.connection is connection and isinstance(context.original_exception, Interrupted):
            await_statement()
            context.is_disconnect = False

    with ExitStack() as stack:
        for hook in (
            (connection, "before_cursor_execute", before),
            (connection.dialect, "handle_error", keep_open),
        ):
            event.listen(*hook)
            stack.callback(event.remove, *hook)
        yield
