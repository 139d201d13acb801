"""A task's arguments as a payload and back, and its result, by the function's annotations."""

import functools
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

import msgspec

from queuety_pg.dispatching.items import SUPPLIED_KEYS
from queuety_pg.running.attempt import running_attempt
from queuety_pg.values.changes import changes_in
from queuety_pg.values.decoding import check_decodable, check_type, decoder_for
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.introspection import resolve_annotation, signature_of
from queuety_pg.values.options import DispatchOptions
from queuety_pg.values.payloads import encode_payload
from queuety_pg.values.results import is_null
from queuety_pg.values.warning import warn

Arguments = dict[str, Any]

_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class TaskSignature:
    def __init__(self, task_name: str, function: Callable[..., Any]) -> None:
        self.task_name = task_name
        self._function = function
        self._signature = signature_of(function)
        parameters = self._signature.parameters.values()
        self._named = {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD}
        self._rest = next((p for p in parameters if p.kind is p.VAR_KEYWORD), None)
        # A decorator's wrapper may expect `args` as callers usually pass them.
        is_wrapped = hasattr(function, "__wrapped__")
        self._positional = [
            p.name
            for p in parameters
            if p.kind is p.POSITIONAL_ONLY
            or (is_wrapped and p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty)
        ]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.required = frozenset(self._named.keys() - self._defaults)
        # Annotations are read at first use, since one may name a class that is defined later.
        self._decoder_of = functools.cache(self._make_decoder)

    def check(self) -> None:
        """Refuses the parameters that no payload could fill."""
        for position, (name, parameter) in enumerate(self._named.items()):
            if parameter.kind is Parameter.VAR_POSITIONAL:
                raise InvalidInput(
                    f"a payload names each argument, so *{name} cannot be filled; take a list"
                )
            if position == 0 and name in ("self", "cls"):
                raise InvalidInput(
                    f"no job has a `{name}` to pass; make it a plain function, which can call"
                    " current_job(), or write a job class"
                )
            if type(parameter.default).__name__ == "FieldInfo":
                raise InvalidInput(
                    f"argument {name!r}: the function would get that Field() itself; give a plain"
                    " default, or make it a field of a model"
                )
            try:
                if name in self.required:
                    check_decodable(resolve_annotation(self._function, parameter.annotation))
            except (NameError, AttributeError):
                continue  # it may be defined by the time of the first dispatch
            except TypeError as error:
                raise InvalidInput(f"argument {name!r}: {error}") from None

    def encode(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> msgspec.Raw:
        """The given arguments as a payload, if a worker could call the function with that."""
        try:
            given = self._bind(args, kwargs)
            payload = self._encode(given)
            for name, value in _split(payload).items():
                if (arrived := self._decode_argument(name, value)) != given[name]:
                    self._check_change(name, given[name], arrived)
        except InvalidInput as error:
            raise InvalidInput(f"{self.task_name}: {error}") from None
        return payload

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            hint = ""
            if (kwargs.keys() - self._named) & {"conn", *DispatchOptions.__annotations__}:
                hint = "; options go on a prepared job: prepare(...).delay(60).dispatch(conn=conn)"
            elif "'batch_id'" in str(error):
                hint = "; a batch's callback can read current_job().batch_id"
            raise InvalidInput(f"{error}{hint}") from None
        rest = given.pop(self._rest.name, {}) if self._rest else {}
        if twice := rest.keys() & self._named:
            raise InvalidInput(f"a payload cannot have two arguments named {twice.pop()!r}")
        return given | rest

    def _encode(self, given: Arguments) -> msgspec.Raw:
        try:
            return encode_payload(given)
        except InvalidInput:
            for name, value in given.items():  # only to find out which one is at fault
                try:
                    encode_payload(value)
                except InvalidInput as error:
                    raise InvalidInput(f"argument {name!r}: {error}") from None
            raise

    def _check_change(self, name: str, value: Any, arrived: Any) -> None:
        """For a value that would not arrive equal. That may be harmless, as a tuple for a list."""
        if changes := changes_in(value, arrived, name):
            try:
                check_type(value, self._annotation(self._parameter(name)))
            except msgspec.ValidationError as error:
                raise InvalidInput(f"argument {name!r}: {error}") from None
        for change in changes:
            warn(f"{self.task_name} will get {change}")

    def decode(self, payload: msgspec.Raw) -> Arguments:
        """The arguments that the payload has. Those that it lacks must have defaults."""
        try:
            values = _split(payload)
            if values.keys() != self._named.keys() and self._rest is None:
                _adapt_supplied(values, self._named)
            if not values.keys() >= self.required:
                raise InvalidInput(f"argument {min(self.required - values.keys())!r} is missing")
            return {name: self._decode_argument(name, value) for name, value in values.items()}
        except (InvalidInput, msgspec.DecodeError) as error:
            raise InvalidInput(f"the payload does not fit {self.task_name}: {error}") from None

    def _decode_argument(self, name: str, value: msgspec.Raw) -> Any:
        try:
            return self._decoder_of(self._parameter(name).name)(value)
        except (msgspec.DecodeError, TypeError) as error:
            raise InvalidInput(f"argument {name!r}: {error}") from None

    def _parameter(self, name: str) -> Parameter:
        if parameter := self._named.get(name, self._rest):
            return parameter
        raise InvalidInput(f"the function has no argument {name!r}")

    def _make_decoder(self, name: str) -> Callable[[msgspec.Raw], Any]:
        return decoder_for(self._annotation(self._signature.parameters[name]))

    def _annotation(self, parameter: Parameter) -> Any:
        try:
            return resolve_annotation(self._function, parameter.annotation)
        except (NameError, AttributeError) as error:
            raise InvalidInput(f"argument {parameter.name!r}: {_unresolved(error)}") from None

    def call(self, arguments: Arguments) -> Any:
        if not self._positional:
            return self._function(**arguments)
        keywords = dict(arguments)
        positional = [keywords.pop(name, self._defaults.get(name)) for name in self._positional]
        return self._function(*positional, **keywords)

    def with_defaults(self, arguments: Arguments) -> Arguments:
        return self._defaults | arguments

    @functools.cached_property
    def _decode_result(self) -> Callable[[msgspec.Raw], Any]:
        return decoder_for(self._returns)

    @functools.cached_property
    def _returns(self) -> Any:
        return resolve_annotation(self._function, self._signature.return_annotation)

    def decode_result(self, result: msgspec.Raw) -> Any:
        try:
            return self._decode_result(result)
        except (NameError, AttributeError) as error:
            raise InvalidInput(f"the result of {self.task_name}: {_unresolved(error)}") from None
        except (msgspec.DecodeError, TypeError) as error:
            hint = "it may have been skipped" if is_null(result) else "app.wait() gives it as JSON"
            raise InvalidInput(
                f"the result does not fit the return annotation of {self.task_name}: {error};"
                f" {hint}"
            ) from None

    def changes_in_result(self, value: Any, stored: msgspec.Raw) -> list[str]:
        """How `decode_result` would differ from what was returned."""
        if self._signature.return_annotation is Parameter.empty:
            return []  # plain JSON is all that it promises
        try:
            return changes_in(value, self._decode_result(stored), "result")
        except Exception:
            return []  # the reader gets this error


def _adapt_supplied(values: dict[str, msgspec.Raw], parameters: Mapping[str, Any]) -> None:
    """A callback or a hook gets those of the database's keys for which it has parameters."""
    attempt = running_attempt.get(None)
    if attempt is None or not (options := msgspec.json.decode(attempt.options)):
        return
    if "callback_of" in options:  # one with arguments of its own has it only here
        values.setdefault("batch_id", encode_payload(options["callback_of"]))
    for option in SUPPLIED_KEYS.keys() & options:
        for key in SUPPLIED_KEYS[option] - parameters.keys():
            values.pop(key, None)


def _unresolved(error: Exception) -> str:
    return (
        f"its annotation cannot be read, as {error}; define or import that at the top of its"
        " module, and not under `if TYPE_CHECKING`"
    )
