"""Builds docs/api.md from the docstrings: make reference"""

import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import boltzkit

PAGE = Path(__file__).with_name("api.md")
_SECTION = re.compile(r"^(\w+)\n-{3,}\n((?:.+\n?)*)", re.MULTILINE)
_ENTRY = re.compile(r"^(\S.*)((?:\n {4}.*)*)", re.MULTILINE)


def _is_ours(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("boltzkit")


def _signature(thing: Any) -> str:
    signature = inspect.signature(thing)
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return str(inspect.Signature(bare))


def _section(match: re.Match[str]) -> str:
    """NumPy's lists of parameters and attributes, as Markdown."""
    lines = []
    for head, text in _ENTRY.findall(match[2]):
        names, _, kind = head.partition(" : ")
        told = ". ".join(filter(None, [kind, " ".join(text.split())]))
        lines.append(f"- `{names}`" + f": {told}" * bool(told))
    return f"{match[1]}:\n\n" + "\n".join(lines) + "\n"


def _text(thing: Any) -> str:
    is_made_up = inspect.isclass(thing) and (thing.__doc__ or "").startswith(f"{thing.__name__}(")
    own = (
        "" if is_made_up else inspect.getdoc(thing) if not inspect.isclass(thing) else thing.__doc__
    )
    return _SECTION.sub(_section, inspect.cleandoc(own or "") + "\n").strip()


def _members(cls: type) -> Iterator[str]:
    for name, member in vars(cls).items():
        function = inspect.unwrap(getattr(member, "fget", getattr(member, "__func__", member)))
        if not name.startswith("_") and inspect.isfunction(function) and _is_ours(function):
            call = "" if isinstance(member, property) else _signature(function)
            text = " ".join((function.__doc__ or "").split())
            if call or text or name not in (cls.__doc__ or ""):
                yield f"- `{name}{call}`" + f": {text}" * bool(text)


def _bases(cls: type) -> list[type]:
    return [b for b in cls.__mro__[1:] if _is_ours(b) and (_text(b) or any(_members(b)))]


def _links(titles: Iterable[str]) -> str:
    return ", ".join(f"[{title}](#{title.lower().replace('.', '')})" for title in titles)


def _entry(name: str, thing: Any, is_public: bool = True) -> str:
    parts = [f"### {name}", f"`{name}{_signature(thing)}`" * is_public, _text(thing)]
    if inspect.isclass(thing):
        if members := "\n".join(_members(thing)):
            parts += ["Members:", members]
        if is_public and (bases := _bases(thing)):
            parts.append(f"It also has all that is under {_links(b.__name__ for b in bases)}.")
    return "\n\n".join(filter(None, parts))


def build() -> str:
    public = {name: getattr(boltzkit, name) for name in boltzkit.__all__}
    classes = [thing for thing in public.values() if inspect.isclass(thing)]
    shared = dict.fromkeys(b for cls in classes for b in _bases(cls) if b not in classes)
    parts = [
        "# API reference",
        "`make reference` builds this page from the docstrings.",
        _links([*public, *(f"boltzkit.{name}" for name in boltzkit._MODULES)]),
        "## boltzkit",
        *(_entry(name, thing) for name, thing in public.items()),
        "## What the models share",
        *(_entry(base.__name__, base, is_public=False) for base in shared),
    ]
    for name in boltzkit._MODULES:
        module = getattr(boltzkit, name)
        names = getattr(module, "__all__", [own for own in vars(module) if own[0] != "_"])
        things = {own: getattr(module, own) for own in names}
        parts += [f"## boltzkit.{name}", _text(module)]
        parts += [_entry(own, thing) for own, thing in things.items() if _is_ours(thing)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build())
