"""A step's value, as JSON and back, by the return annotation of its function."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Never, NoReturn, get_args, get_origin
from weakref import WeakKeyDictionary

import msgspec

from queuety_pg.values.changes import lost_part
from queuety_pg.values.decoding import check_decodable, decoder_for
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.introspection import resolve_annotation, signature_of
from queuety_pg.values.steps import encode_whole

Decoder = Callable[[msgspec.Raw], Any]

_plain: Decoder = msgspec.json.Decoder().decode
_decoders: WeakKeyDictionary[Any, Decoder] = WeakKeyDictionary()


class StepValue:
    def __init__(self, step: str, function: Callable[..., Any]) -> None:
        """It refuses an annotation that nothing could be read as, before the function has run."""
        self._step = step
        try:
            self._decode = _decoder_of(_annotated(function))
        except (NameError, AttributeError) as error:
            raise InvalidInput(
                f"step {step!r}: its function's return annotation cannot be read, as {error};"
                " define or import that at the top of its module, and not under `if TYPE_CHECKING`"
            ) from None
        except TypeError as error:
            raise InvalidInput(
                f"step {step!r}: its function's return annotation: {error}"
            ) from None

    def encode(self, value: object) -> tuple[msgspec.Raw, Any]:
        """The JSON to store, and what every replay will read from that."""
        encoded = encode_whole(f"the value of step {self._step!r}", value)
        read = self.decode(encoded)
        if self._decode is not _plain and (lost := lost_part(value, read, "value")):
            raise InvalidInput(
                f"step {self._step!r} cannot be read back whole, and would get {lost}"
            )
        return encoded, read

    def decode(self, encoded: msgspec.Raw) -> Any:
        try:
            return self._decode(encoded)
        except (msgspec.DecodeError, TypeError) as error:
            raise InvalidInput(
                f"the value of step {self._step!r} does not fit its function's return annotation:"
                f" {error}"
            ) from None


def _annotated(function: Any) -> Any:
    """The plain function or the class that says what calling this returns, or else None."""
    while not isinstance(function, type):
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        else:
            called = function if inspect.isfunction(function) else type(function).__call__
            return called if inspect.isfunction(called) else None
    return function


def _decoder_of(function: Any) -> Decoder:
    if function is None:
        return _plain
    if (decoder := _decoders.get(function)) is None:
        annotation = _return_annotation(function)
        try:
            decoder = _checked_decoder(annotation)
        except TypeError:  # it may only be unhashable
            decoder = _checked_decoder.__wrapped__(annotation)
        _decoders[function] = decoder
    return decoder


def _return_annotation(function: Any) -> Any:
    if isinstance(function, type):
        return function
    if function.__name__ == "<lambda>":  # each attempt makes it anew, so this spares it the rest
        return Any
    annotation = resolve_annotation(function, signature_of(function).return_annotation)
    if get_origin(annotation) in (Awaitable, Coroutine):
        return (get_args(annotation) or [Any])[-1]
    return annotation


@functools.lru_cache(maxsize=1000)
def _checked_decoder(annotation: Any) -> Decoder:
    if annotation in (Any, NoReturn, Never):
        return _plain
    check_decodable(annotation)
    return decoder_for(annotation)
