"""What ships with the package: listed for `simstudy list`, and copied for `simstudy init`."""

import inspect
import json
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from simstudy.errors import InputError, unknown
from simstudy.experiment import Experiment
from simstudy.functions import Function
from simstudy.model.labels import format_call
from simstudy.model.values import written
from simstudy.stats.measures import MEASURES
from simstudy.studyfile import bundled
from simstudy.studyfile.loader import open_study
from simstudy.studyfile.resolver import FACTOR_LEADING, LEADING
from simstudy.studyfile.schema import StudyFile
from simstudy.studyfile.signatures import REQUIRED, Signature
from simstudy.studyfile.yamlfile import read_yaml

SCHEMA_FILE = "study.schema.json"


def json_schema() -> str:
    return json.dumps(StudyFile.model_json_schema(), indent=1) + "\n"


def init(name: str, folder: Path) -> Path:
    """Copy a bundled study and its files into `folder`. Returns the study file."""
    if (source := bundled.studies().get(name.lower())) is None:
        raise InputError(unknown("bundled study", name, bundled.studies()))
    study = open_study(source)
    header = f"# yaml-language-server: $schema={SCHEMA_FILE}\n".encode()
    files = {source.name: header + source.read_bytes(), SCHEMA_FILE: json_schema().encode()}
    files |= study.copies
    try:
        for file, content in files.items():
            if (folder / file).exists() and (folder / file).read_bytes() != content:
                raise InputError(f"{folder / file} is already there; choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (folder / file).write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return folder / source.name


def listing() -> Iterator[str]:
    yield "Bundled studies"
    for name, path in bundled.studies().items():
        yield _entry(name, re.split(r"(?<=\.)\s", read_yaml(path).plain()["description"])[0])
    yield "\nMeasures"
    yield from (_described(k, f, ("values",)) for k, f in MEASURES.items())
    for name, target in bundled.EXPERIMENTS.items():
        experiment: Experiment = pkgutil.resolve_name(target)
        yield f"\nExperiment {name}, with its factors"
        yield _described(name, experiment.generate, ("rng",))
        for role, functions in experiment.components.items():
            yield f"\n{name}: {role}"
            ours = {k: f for k, f in functions.items() if not getattr(f, "is_scipy", False)}
            yield from (
                _described(k, f, LEADING.get(role, FACTOR_LEADING)) for k, f in ours.items()
            )
            if others := [
                _call(k, f, FACTOR_LEADING, ("loc", "scale"))
                for k, f in functions.items()
                if k not in ours
            ]:
                yield _entry(
                    "From scipy.stats, each also with loc and, if continuous, scale:",
                    ", ".join(others),
                )


def _call(
    name: str, function: Function, leading: tuple[str, ...], hidden: tuple[str, ...] = ()
) -> str:
    parameters = Signature.of(function, leading).parameters
    shown = {
        k: "..." if p.default is REQUIRED else written(p.default) for k, p in parameters.items()
    }
    return format_call(name, {key: text for key, text in shown.items() if key not in hidden})


def _described(name: str, function: Function, leading: tuple[str, ...]) -> str:
    summary = (inspect.getdoc(function) or "").partition("\n\n")[0]
    return _entry(_call(name, function, leading), summary)


def _entry(title: str, text: str) -> str:
    head = textwrap.fill(title, 100, initial_indent="  ", subsequent_indent="    ")
    return f"{head}\n{textwrap.indent(textwrap.fill(text, 94), ' ' * 6)}".rstrip()
