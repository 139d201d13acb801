"""For tests of a page in a browser, whose clock they control."""

from tests.support.waiting import until


def let_time_pass_until(page, locator):
    until(lambda: page.clock.fast_forward(5000) or locator.is_visible())


def refresh(page):
    """Lets the time for one refresh pass, and waits for its outcome."""
    page.evaluate("delete document.body.dataset.state")
    page.clock.fast_forward(5000)
    page.wait_for_selector("body[data-state]")


def accept_questions(page):
    """Returns the list that they are added to."""
    questions = []
    page.on("dialog", lambda dialog: questions.append(dialog.message) or dialog.accept())
    return questions


def middle_of(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def scroll_to_middle(locator):
    locator.evaluate("element => element.scrollIntoView({block: 'center'})")
