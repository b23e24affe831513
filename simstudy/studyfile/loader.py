"""From a study file or a dict to a `Study`. Every fault is found here, before any work starts."""

from collections import defaultdict
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from simstudy.experiment import Experiment
from simstudy.model import limits
from simstudy.model.matching import select
from simstudy.model.values import Component, Scenario
from simstudy.studyfile.checks import Distinct, check_scenario, check_settings
from simstudy.studyfile.grid import Grid
from simstudy.studyfile.nodes import Node, from_python
from simstudy.studyfile.resolver import Resolver
from simstudy.studyfile.schema import StudyFile, validate
from simstudy.studyfile.signatures import Signature
from simstudy.studyfile.study import Study
from simstudy.studyfile.yamlfile import read_yaml, write_yaml
from simstudy.usercode.finder import Finder, NamedFunction
from simstudy.usercode.program import Program, as_experiment


def load_study(
    source: Path | Mapping[str, Any], experiments: Mapping[str, str], overrides: Mapping[str, Any]
) -> Study:
    """`experiments` maps built-in names to `module:attribute`; the first is the default."""
    is_file = isinstance(source, Path)
    root = read_yaml(source) if isinstance(source, Path) else from_python(source, "study")
    folder = source.parent if isinstance(source, Path) else Path()
    given = {key: from_python(value, f"--{key}") for key, value in overrides.items()}
    root = Node(root.mapping("'grid: ...'") | given, root.where)
    settings = validate(root)
    stated = {key: node for key, node in root.value.items() if node.value is not None}
    nodes = dict.fromkeys(StudyFile.model_fields, Node([], root.where)) | stated

    finder = Finder(folder)
    named = stated.get("experiment", Node(next(iter(experiments)), root.where))
    found = _find_experiment(named, finder, experiments)
    experiment = as_experiment(found.thing)
    resolver = Resolver(finder, experiment.components)
    resolver.respell(named, found.spelling)
    is_builtin = hasattr(experiment.generate, "simstudy_revision")
    program = Program(
        settings.seed,
        Component(found.name, found.target, found.fingerprint, is_builtin),
        _components(stated.get("methods"), experiment.methods, "method", resolver),
        _components(stated.get("metrics"), experiment.metrics, "metric", resolver),
        finder.code,
        settings.timeout,
        str(Path.cwd()),
    )
    if not program.methods:
        raise root.error("'methods' is missing")

    with named.blamed(f"the experiment {found.name} "):
        signature = Signature.of(experiment.generate, ("rng",))
    grid = Grid(found.name, experiment, signature, [*program.methods, *program.metrics], resolver)
    scenarios = _distinct(grid, stated.get("grid", Node({}, root.where)), nodes["exclude"])
    check_settings(settings, program, grid.factors, len(scenarios), nodes)
    with program.code.active():
        costs = [check_scenario(program, *pair, nodes) for pair in scenarios]

    name = settings.name or (Path(str(source)).stem if is_file else "study")
    reference = folder / settings.reference if settings.reference else None
    fixed = from_python({"name": name, "seed": settings.seed}, root.where).value
    document = fixed | resolver.portable(root).value | fixed
    if reference:
        with nodes["reference"].blamed():
            limits.read_bytes(reference, limits.REFERENCE_BYTES)
        document["reference"] = Node(reference.name, root.where)
    text = write_yaml(document)
    made = [scenario for scenario, _ in scenarios]
    study = Study(
        name, folder, settings, program, grid.factors, grid.defaults, made, costs, reference, text
    )
    with nodes["draw"].blamed():
        select(study.outline, settings.draw)
    return study


def _find_experiment(node: Node, finder: Finder, experiments: Mapping[str, str]) -> NamedFunction:
    if (name := str(node.value).lower()) in experiments:
        module, _, attribute = experiments[name].partition(":")
        thing = getattr(import_module(module), attribute)
        return NamedFunction(
            thing, name, experiments[name], str(thing.generate.simstudy_revision), name
        )
    with node.blamed():
        found = finder.find(node.value, "experiment", dict.fromkeys(experiments, Experiment))
    if not callable(found.thing) and not isinstance(found.thing, Experiment):
        raise node.error(f"{found.name} is neither a function nor a simstudy.Experiment")
    return found


def _components(node: Node | None, default: Any, role: str, resolver: Resolver) -> list[Component]:
    if node is None and not default:
        return []
    node = node or from_python(default, f"the experiment's {role}s")
    given = resolver.components(node, role)
    components = [item for item in given if isinstance(item, Component)]
    if len(components) > limits.METHODS:
        raise node.error(f"this makes {len(components):,} {role}s; the limit is {limits.METHODS:,}")
    if len(components) < len(given):
        raise node.error(f"expected a list of {role}s")
    distinct = Distinct()
    return [component for component in components if distinct.add(component, node)]


def _distinct(grid: Grid, blocks: Node, exclude: Node) -> list[tuple[Scenario, Node]]:
    levels: dict[str, Distinct] = defaultdict(Distinct)
    scenarios: dict[str, tuple[Scenario, Node]] = {}
    for scenario, block in grid.scenarios(blocks, exclude):
        for name, value in scenario.factors.items():
            levels[name].add(value, block.value.get(name, block))
        scenarios.setdefault(scenario.key, (scenario, block))
    if not scenarios:
        raise blocks.error("no scenario is left to run")
    return list(scenarios.values())
