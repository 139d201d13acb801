"""A job class's settings, which are class keywords or, for the older ones, attributes too."""

from typing import Any, Generic

from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.options import SETTING_NAMES, check_setting_name

# This list never grows, since a class may use any other name for its own field or attribute.
ATTRIBUTE_SETTINGS = (
    *("queue", "priority", "max_attempts", "backoff", "jitter", "timeout", "rate_limit"),
    *("rate_key", "concurrency_group", "concurrency_limit", "cost_units", "tries", "handler_name"),
)
_KEYWORDS = (*SETTING_NAMES, "tries", "handler_name", "retry_on")


def _attribute_for(setting: str) -> str:
    return setting if setting in ATTRIBUTE_SETTINGS else f"__queuety_{setting}__"


def take_keywords(cls: type, base: type, keywords: dict[str, Any]) -> dict[str, Any]:
    """Stores the settings among the class's keywords, and returns the others, which are a mixin's.

    They become attributes, so that subclasses inherit them, and dataclass(slots=True) copies them.
    """
    mixins = set(cls.__mro__[cls.__mro__.index(base) + 1 :]) - {object, Generic}
    has_taker = any("__init_subclass__" in vars(mixin) for mixin in mixins)
    others = {
        name: value for name, value in keywords.items() if has_taker and name not in _KEYWORDS
    }
    for name in keywords.keys() - others:
        try:
            check_setting_name(name, _KEYWORDS)
            if _attribute_for(name) in vars(cls):
                raise InvalidInput(f"{name} is both a class keyword and an attribute; keep one")
        except InvalidInput as error:
            raise InvalidInput(f"{cls.__qualname__}: {error}") from None
        setattr(cls, _attribute_for(name), keywords[name])
    return others


def setting_of(cls: type, name: str) -> Any:
    return getattr(cls, _attribute_for(name), None)


def settings_of(cls: type) -> dict[str, Any]:
    """Those that are published."""
    return {name: setting_of(cls, name) for name in SETTING_NAMES}
