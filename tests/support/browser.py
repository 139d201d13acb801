"""For tests of a page in a browser, whose clock they control."""

from tests.support.waiting import until


def let_time_pass_until(page, locator):
    until(lambda: page.clock.fast_forward(5000) or locator.is_visible())
