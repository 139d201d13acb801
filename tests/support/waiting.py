import time

# Generous, because a wait ends as soon as its condition holds and test machines are often busy.
PATIENCE = 40
# The shortest time limit for a handler that has to get somewhere before the limit stops it.
SHORT_LIMIT = 1


def until(condition, timeout=PATIENCE):
    """Returns the condition's first true value."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still {value!r} after {timeout} s"
        # A long wait looks less often, and so leaves the processor to what it is waiting for.
        time.sleep(min(0.01 + waited / 20, 0.1))
    return value
