"""From YAML files and `key.path=value` overrides to a checked `Config`."""

import difflib
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from dopplus.config.cluster import Site
from dopplus.config.schema import Config
from dopplus.core.errors import InputError
from dopplus.core.files import read_small, shipped

Settings = TypeVar("Settings", bound=BaseModel)

MAX_BYTES = 1_000_000
MAX_DEPTH = 16


class _Typed(str):
    """A key or a value that knows where it was written."""

    origin: object
    line: int


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text for the schema to read, and refuses repeated keys.

    YAML 1.1's own guesses are wrong here: to it `010` is 8, `1:30` is 90 and `no` is false.
    """

    depth = 0
    origin: object = None

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        mark = self.peek_event().start_mark
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested over {MAX_DEPTH} deep", problem_mark=mark)
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        # Aliases of collections nest without limit, and can grow exponentially.
        if is_alias and not isinstance(node, yaml.ScalarNode):
            problem = "aliases (*name) may stand only for single values; use 'extends' for more"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
        self.depth -= 1
        return node

    def construct_scalar(self, node: Any) -> Any:
        is_null = node.style is None and re.fullmatch("~|null|Null|NULL|", node.value)
        if is_null:
            return None
        typed = _Typed(node.value)
        typed.origin, typed.line = self.origin, node.start_mark.line + 1
        return typed

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                problem = "a key is repeated, or is not a plain word"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_config(path: str | PathLike[str], overrides: Sequence[str] = ()) -> Config:
    settings = _read(_find(Path(path)), parents=())
    for override in overrides:
        settings = _merge(settings, _parse_override(override))
    config = _validate(Config, settings, path)
    sweep_members(config)
    return config


def _find(name: Path, folder: Path = Path()) -> Path:
    """`yaml/dop_plus.yaml` is the shipped file, wherever the user has no such file."""
    path = folder / name.expanduser()
    is_ours = name.parts[:1] == ("yaml",) and shipped(str(name)).is_file() and not path.exists()
    return shipped(str(name)) if is_ours else path


def load_site(name: str) -> Site:
    """One of the shipped sites by its name, or any site file by its path."""
    built_in = {path.stem: path for path in sorted(shipped("yaml/sites").glob("*.yaml"))}
    path = built_in.get(name, Path(name).expanduser())
    if not path.is_file():
        raise InputError(f"jobs.site: {name!r} is not a file, nor one of {', '.join(built_in)}")
    return _validate(Site, _read(path, parents=()), path)


def sweep_members(config: Config) -> list[Config]:
    """A config for each model of the sweep; without a sweep, the config itself."""
    base, members = config.model_dump(mode="json", exclude={"sweep"}), []
    for name, changes in config.sweep.items():
        if fixed := (changes or {}).keys() - {
            "model",
            "training",
            "guidance",
            "terrain",
            "forecast",
        }:
            raise InputError(
                f"sweep.{name}: '{min(fixed)}' is not a section that members may change"
            )
        settings = _merge(_merge(base, changes or {}), {"model": {"name": name}})
        members.append(_validate(Config, settings, f"sweep.{name}"))
    return members or [config]


def unwritten_members(config: Config) -> list[Config]:
    """The models that `score` runs itself, since they write no forecast files."""
    return [each for each in sweep_members(config) if each.forecast and not each.forecast.write]


def _validate(kind: type[Settings], settings: object, origin: object) -> Settings:
    try:
        return kind.model_validate(_plain(settings))
    except ValidationError as error:
        raise InputError(_explain(error, kind, settings, origin)) from None


def _plain(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {_plain(key): _plain(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return list(map(_plain, settings))
    return str(settings) if isinstance(settings, _Typed) else settings


def _parse(text: str | bytes, origin: object) -> Any:
    try:
        loader = _Loader(text)
        loader.origin = origin
        return loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not UTF-8 text") from None


def _read(path: Path, parents: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in parents:
        raise InputError(f"{path} extends itself")
    if len(parents) > MAX_DEPTH:
        raise InputError(f"{parents[0]} extends over {MAX_DEPTH} files in a row")
    text = read_small(path, MAX_BYTES, "config")
    settings = _parse(text, path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} does not hold settings of the form 'key: value'")
    base = settings.pop("extends", None)
    if base is None:
        return settings
    if not isinstance(base, str):
        raise InputError(f"{path}: extends must name one file")
    return _merge(_read(_find(Path(base), path.parent), (*parents, path.resolve())), settings)


def _merge(base: Any, update: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(update, dict)):
        return update
    return base | {key: _merge(base.get(key), value) for key, value in update.items()}


def _parse_override(override: str) -> dict[str, Any]:
    path, equals, text = override.partition("=")
    keys = path.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"{override!r} is not an override of the form key.path=value")
    # Only collections, quotes and null are YAML: a path may hold ' #' or ': '.
    is_yaml = re.match(r"""[\[{"']|(null|~|)$""", text)
    value: Any = _parse(text, repr(override)) if is_yaml else text
    for key in reversed(keys):
        value = {key: value}
    return value


def _known_keys(section: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in section.model_fields.items():
        keys.append(prefix + name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                keys += _known_keys(kind, f"{prefix}{name}.")
    return keys


def _place(settings: Any, keys: Sequence[int | str]) -> str | None:
    """The file and line of the value at `keys`, or else of its key. None for an override."""
    written = None
    for key in keys:
        if isinstance(settings, dict) and key in settings:
            written, settings = next(own for own in settings if own == key), settings[key]
        elif isinstance(settings, list) and isinstance(key, int):
            settings = settings[key] if key < len(settings) else None
    written = settings if isinstance(settings, str) else written
    if isinstance(written, _Typed) and isinstance(written.origin, Path):
        return f"{written.origin}, line {written.line}"
    return None


def _explain(error: ValidationError, kind: type[BaseModel], settings: Any, origin: object) -> str:
    problems, last = [], None
    # Unknown keys first: a misspelt key is also the cause of a missing one.
    for problem in sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            known = _known_keys(kind)
            elsewhere = [name for name in known if name.endswith(f".{problem['loc'][-1]}")]
            nearest = elsewhere or difflib.get_close_matches(key, known, n=1, cutoff=0)
            problems.append(f"unknown key '{key}' (did you mean '{nearest[0]}'?)")
        elif problem["type"] == "missing":
            problems.append(f"{key} is missing")
        elif problem["type"] == "model_type":
            problems.append(f"{key} must hold settings of the form 'key: value'")
        else:
            problems.append(f"{key}: {problem['msg'].removeprefix('Value error, ')}")
        if (place := _place(settings, problem["loc"]) or origin) != last:
            problems[-1], last = f"{place}: {problems[-1]}", place
    return "; ".join(problems[:10])
