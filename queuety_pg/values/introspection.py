"""Looking at the user's functions and classes, without evaluating their annotations.

From Python 3.14, reading an annotation evaluates it, and fails if it names what is not yet defined.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, get_type_hints

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _FOR_CLASSES: dict[str, Any] = {"format": Format.FORWARDREF}
    _FOR_FUNCTIONS: dict[str, Any] = {"annotation_format": Format.FORWARDREF}
else:
    _FOR_CLASSES: dict[str, Any] = {}
    _FOR_FUNCTIONS: dict[str, Any] = {}


def annotations_of(cls: type) -> Mapping[str, Any]:
    return inspect.get_annotations(cls, **_FOR_CLASSES)


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_FOR_FUNCTIONS)


def resolve_annotation(function: Any, annotation: Any) -> Any:
    """One annotation of the function's signature, evaluated. It is Any if there is none.

    The others are left alone, since one of them may name what only a type checker has imported.
    """
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"it": annotation})
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    own = {each.__name__: each for each in getattr(function, "__type_params__", ())}
    return get_type_hints(holder, namespace, own, include_extras=True)["it"]


def cannot_take(count: int, function: Any) -> bool:
    """Whether calling it with so many arguments is sure to fail."""
    try:
        # A decorator may supply some of the arguments of the function inside it.
        signature = signature_of(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return not callable(function)  # some built-in functions have no signature
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return True
    return False


def method_cannot_take(count: int, cls: type, name: str) -> bool:
    """The same, for a method that will be called on an instance of the class."""
    method = inspect.getattr_static(cls, name, None)
    if inspect.isfunction(method):
        return cannot_take(count + 1, method)
    if isinstance(method, staticmethod | classmethod):
        return cannot_take(count, getattr(cls, name))
    return not (callable(method) or hasattr(method, "__get__"))


def is_generator(function: Any) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
