import time

# Generous, because a wait ends as soon as its condition holds and test machines are often busy.
PATIENCE = 40


def until(condition, timeout=PATIENCE):
    """Returns the condition's first true value."""
    give_up_at = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"still {value!r} after {timeout} s"
        time.sleep(0.02)
    return value
