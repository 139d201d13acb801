"""The real command, in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import PATIENCE

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]

expect.set_options(timeout=PATIENCE * 1000)


# Not for the session: Playwright keeps an event loop running, which other tests would trip over.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def server(start_worker):
    server = start_worker("basic", "--port", 0, command="dashboard")
    server.wait_for_log("The dashboard is at")
    return server


@pytest.fixture
def page(browser, server):
    address = re.search(r"http://\S+", server.log)[0]
    with browser.new_context(base_url=address, color_scheme="light", has_touch=True) as context:
        page = context.new_page()
        page.clock.install()
        requested, errors = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors
    assert all(url.startswith(address) for url in requested)
