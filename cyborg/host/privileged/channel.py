"""Both ends of a privileged call. It crosses as JSON, and is checked against the method's annotations."""

import inspect
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from cyborg.common.serialisation import Malformed, from_json, from_parsed_json, to_json
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.objects.errors import quoted

T = TypeVar("T")
# Takes the object's name, the method's, and the arguments; gives the result.
Channel = Callable[[str, str, str], str]


@cache
def _types(method: Callable[..., Any]) -> tuple[dict[str, Any], Any]:
    hints = typing.get_type_hints(method)
    return hints, hints.pop("return")


class Registry:
    """The privileged side."""

    def __init__(self) -> None:
        self._objects: dict[str, object] = {}

    def add(self, name: str, actions: object) -> None:
        self._objects.setdefault(name, actions)

    def call(self, name: str, method_name: str, arguments: str) -> str:
        actions = self._objects.get(name)
        method = getattr(type(actions), method_name, None)
        if method_name.startswith("_") or not inspect.isfunction(method):
            raise DeviceUnavailable(
                f"The privileged helper's configuration gives it no {quoted(method_name)} for {quoted(name)}."
            )
        parameters, _ = _types(method)
        try:
            given = from_json(arguments, dict[str, Any])
            values = {key: from_parsed_json(value, parameters[key]) for key, value in given.items()}
            inspect.signature(method).bind(actions, **values)
        except (Malformed, KeyError, TypeError) as error:
            raise HostError(f"The arguments of {method_name} are malformed: {error}.") from None
        try:
            return to_json(method(actions, **values))
        except OSError as error:
            raise HostError(f"{method_name} failed: {error}.") from None


class _Proxy:
    def __init__(self, name: str, kind: type, channel: Channel) -> None:
        self._name = name
        self._kind = kind
        self._channel = channel

    def __getattr__(self, method_name: str) -> Callable[..., Any]:
        method = getattr(self._kind, method_name)

        def call(*arguments: Any, **keywords: Any) -> Any:
            _, *named = inspect.signature(method).bind(None, *arguments, **keywords).arguments.items()
            answer = self._channel(self._name, method_name, to_json(dict(named)))
            return from_json(answer, _types(method)[1])

        return call


def proxy(name: str, actions: T, channel: Channel) -> T:
    return cast(T, _Proxy(name, type(actions), channel))
