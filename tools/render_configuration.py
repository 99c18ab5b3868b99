"""Write the tables of docs/configuration.md from the settings' types and docstrings."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from dopplus.config import Config

PAGE = Path(__file__).parents[1] / "docs" / "configuration.md"
MARK = "<!-- tools/render_configuration.py writes the rest of this page. -->"


def meanings(section: type[BaseModel]) -> dict[str, str]:
    body = ast.parse(inspect.getsource(section)).body[0].body
    return {
        field.target.id: " ".join(text.value.value.split())
        for field, text in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def within(kind: Any) -> Iterator[Any]:
    yield kind
    for inner in get_args(kind) if get_origin(kind) is not Literal else ():
        yield from within(inner)


def sections(field: FieldInfo) -> list[type[BaseModel]]:
    return [k for k in within(field.annotation) if isinstance(k, type) and issubclass(k, BaseModel)]


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if sections(field):
        return ""
    value = TypeAdapter(field.rebuild_annotation()).dump_python(field.default, mode="json")
    values = value if isinstance(value, list) else [] if value in (None, "", {}) else [value]
    return ", ".join(
        f"{v:g}" if isinstance(v, float) else str(v).lower() if isinstance(v, bool) else str(v)
        for v in values
    )


def table(section: type[BaseModel], title: str, seen: set[type]) -> Iterator[str]:
    seen.add(section)
    yield f"\n## {f'`{title}`' if title else 'Top level'}\n"
    if section.__dict__.get("__doc__"):
        yield inspect.cleandoc(section.__doc__) + "\n"
    yield "| key | default | meaning |\n|---|---|---|"
    texts = meanings(section)
    for name, field in section.model_fields.items():
        if name not in texts and sections(field):
            continue
        choices = [
            c for k in within(field.annotation) if get_origin(k) is Literal for c in get_args(k)
        ]
        among = f"{', '.join(f'`{choice}`' for choice in choices)}. " if choices else ""
        yield f"| `{name}` | {default(field)} | {among}{texts[name]} |"
    for name, field in section.model_fields.items():
        for inner in sections(field):
            if inner not in seen and meanings(inner):
                key = f"{name}.<name>" if get_origin(field.annotation) is dict else name
                yield from table(inner, f"{title}.{key}".lstrip("."), seen)


def page() -> str:
    introduction = PAGE.read_text().partition(MARK)[0]
    return "\n".join([introduction + MARK, *table(Config, "", set()), ""])


if __name__ == "__main__":
    PAGE.write_text(page())
