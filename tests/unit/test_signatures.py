"""What help() and an editor show of the public methods."""

import inspect
import pydoc

import pytest

from queuety_pg import PendingBatch, PendingChain, PendingJob, Queuety


def test_help_shows_the_real_signature():
    with Queuety() as app:
        signature, page = (
            inspect.signature(app.dispatch),
            pydoc.plain(pydoc.render_doc(app.dispatch)),
        )
    assert list(signature.parameters) == ["job", "payload", "conn", "options"]
    assert signature.return_annotation is int
    assert "\ndispatch(" in page and "Inserts a job and returns its id." in page


@pytest.mark.parametrize("cls", [Queuety, PendingJob, PendingChain, PendingBatch])
def test_an_async_twin_has_the_signature_of_its_method_and_a_description(cls):
    twins = inspect.getmembers(cls, inspect.iscoroutinefunction)
    assert twins
    for name, twin in twins:
        method = getattr(cls, "wait" if name == "await_" else name[1:])
        assert inspect.signature(twin) == inspect.signature(method)
        assert twin.__doc__ and not inspect.isgeneratorfunction(inspect.unwrap(method))


def test_a_subclass_can_use_ordinary_names_for_its_own_attributes(queuety_fake):
    class Mine(Queuety):
        def __init__(self):
            super().__init__()
            self.connector = self.registry = self.dispatcher = "mine"

    with Mine() as app:
        app.dispatch("h")
    queuety_fake.assert_pushed("h")
