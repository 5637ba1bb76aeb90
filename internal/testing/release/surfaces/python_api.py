"""The public names of the Python package, and the calls that they accept.

Run as a program, it prints those of the package on PYTHONPATH.
"""

import dataclasses
import importlib
import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterator
from inspect import Parameter

if typing.TYPE_CHECKING:
    from checkout import Checkout

MODULES = ("gpupolicy", "gpupolicy.dask")
PROTOCOLS = ("__cuda_array_interface__",)


def names(checkout: "Checkout") -> list[str]:
    return checkout.output(sys.executable, __file__).splitlines()


def _of_module(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    for public in module.__all__:
        yield from _of_value(f"{name}.{public}", getattr(module, public))


def _of_value(name: str, value: object) -> Iterator[str]:
    yield name
    if typing.is_typeddict(value):
        for key, kind in typing.get_type_hints(value).items():
            yield f"{name}[{key!r}] is {_unqualified(inspect.formatannotation(kind))}"
    elif inspect.isclass(value):
        yield from _of_class(name, value)
    elif inspect.isfunction(value):
        yield from _calls(name, value)


def _of_class(name: str, cls: type) -> Iterator[str]:
    for base in cls.__mro__[1:-1]:
        if not base.__name__.startswith("_"):
            yield f"{name} inherits {base.__name__}"
    if dataclasses.is_dataclass(cls):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(cls))
    if inspect.isfunction(cls.__init__):
        yield from _calls(name, cls)
    own = {member for base in cls.__mro__ if base.__module__.startswith("gpupolicy") for member in vars(base)}
    for member in own:
        if not member.startswith("_") or member in PROTOCOLS:
            yield from _of_value(f"{name}.{member}", getattr(cls, member))


def _calls(name: str, function: Callable[..., object]) -> Iterator[str]:
    """Every call has the required arguments in it, so a new one takes all of these facts away."""
    parameters = list(inspect.signature(function).parameters.values())
    positional = [p for p in parameters if p.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)]
    keywords = [f"{p.name}=" for p in parameters if p.kind is Parameter.KEYWORD_ONLY and p.default is Parameter.empty]
    for count in range(sum(p.default is Parameter.empty for p in positional), len(positional) + 1):
        yield f"{name}({', '.join([p.name for p in positional[:count]] + keywords)})"
    for parameter in parameters:
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            yield f"{name} takes any {parameter.kind.description} argument"
        elif parameter.kind is not Parameter.POSITIONAL_ONLY:
            yield f"{name} takes the keyword {parameter.name}"
        if parameter.default is not Parameter.empty:
            yield f"{name} has the default {parameter.name}={parameter.default!r}"


def _unqualified(annotation: str) -> str:
    """A class may move among private modules."""
    return re.sub(r"(\w+\.)+", "", annotation)


if __name__ == "__main__":
    for module_name in MODULES:
        print(*_of_module(module_name), sep="\n")
