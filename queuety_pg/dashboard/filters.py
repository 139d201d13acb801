"""A filter of jobs as it travels in addresses and forms, and as people read it."""

import re
from dataclasses import dataclass
from typing import Any, get_args
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request

from queuety_pg.dashboard.formatting import reveal_controls
from queuety_pg.dashboard.requests import parse_id, parse_json, unusable
from queuety_pg.values.checks import refuse, to_name
from queuety_pg.values.job_filter import JobFilter
from queuety_pg.values.payloads import encode_payload
from queuety_pg.values.records import Status

# Each value, as the form offers it.
CHOICES: dict[str, dict[str, str]] = {
    "status": {status: status.capitalize() for status in get_args(Status)},
    "state": {
        "due": "Due now",
        "delayed": "Delayed until later",
        "blocked": "Blocked by another job",
        "suspended": "Suspended in a step",
        "expired": "Expired",
    },
    "failed": {"true": "With an error", "false": "Without an error"},
}
_NAMES = ("queue", "handler", "group", "rate_key", "rate_handler", "order_key", "schedule")
# Each key, with the words that come before its value.
_WORDS = {
    "status": "status is",
    "state": "status is",
    "queue": "queue is",
    "handler": "handler is",
    "search": "payload or error contains",
    "payload": "payload includes",
    "error": "error contains",
    "error_is": "error is",
    "failed": "has",
    "batch_id": "batch is",
    "group": "group is",
    "rate_key": "rate key is",
    "rate_handler": "under the rate limit of handler",
    "order_key": "order key is",
    "schedule": "schedule is",
}
_FAILED = {"true": "an error", "false": "no error"}


@dataclass(frozen=True)
class TypedFilter:
    """The text of each condition, unchecked, so that a form can show a refused one again."""

    texts: dict[str, str]
    ignored: list[str]  # what else the address has, in words

    @classmethod
    def of(cls, request: Request, *page_keys: str) -> "TypedFilter":
        """`page_keys` are the parameters that the page has besides the filter."""
        given = request.query_params
        kept = parse_qsl(given.get("kept", ""), keep_blank_values=True)
        ignored = unusable(given.multi_items(), {*_WORDS, "kept", "exact", *page_keys})
        ignored += unusable(kept, _WORDS)
        texts = dict(kept)
        for key, text in given.items():
            # Nobody types these. They come from links, which spell a name as it is stored.
            is_exact = key == "error_is" or "exact" in given
            text = text if is_exact else text.strip()
            if text or key == "error_is":  # without an empty one, the filter would be wider
                texts[key] = text
        return cls({key: texts[key] for key in _WORDS if key in texts}, ignored)

    def checked(self) -> JobFilter:
        return JobFilter(**{key: _value(key, text) for key, text in self.texts.items()})

    def in_words(self) -> list[tuple[str, str, str]]:
        """The key, words and value of each condition."""
        shown = dict(self.texts)
        if "state" in shown:
            shown["state"] = f"pending and {shown['state']}"
            if shown.get("status") == "pending":
                del shown["status"]
        if "failed" in shown:
            shown["failed"] = _FAILED.get(shown["failed"], shown["failed"])
        return [(key, _WORDS[key], text) for key, text in shown.items()]

    def without(self, *keys: str) -> dict[str, str]:
        return {key: text for key, text in self.texts.items() if key not in keys}

    @property
    def fields(self) -> dict[str, str]:
        """The conditions that a form's field would send back as they are."""
        return {
            key: text
            for key, text in self.texts.items()
            if key != "error_is" and _fits_a_field(text)
        }

    @property
    def kept(self) -> str:
        """The others, for one hidden field. Browsers change line ends, so they are encoded."""
        return urlencode(self.without(*self.fields))


def _fits_a_field(text: str) -> bool:
    return not re.search(r"[\r\n]", text) and reveal_controls(text.strip()) == text


def _value(key: str, text: str) -> Any:
    if key in CHOICES and text not in CHOICES[key]:
        refuse(key, "one of " + ", ".join(CHOICES[key]), text)
    if key in _NAMES:
        return to_name(key, text)
    if "\0" in text:
        refuse(key, "text without NUL", text)
    match key:
        case "payload":
            return encode_payload(parse_json("the payload filter", text))
        case "batch_id":
            return parse_id("batch", text)
        case "failed":
            return text == "true"
    return text
