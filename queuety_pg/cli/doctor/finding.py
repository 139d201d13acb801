"""What a check reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass
class Finding:
    check: str
    level: Literal["ok", "warning", "problem"]
    message: str
    remedy: str | None = None
