"""From a study file or a dict to a `Study`, with the checks that need no replication to be run."""

import pkgutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from simstudy import terminal
from simstudy.experiment import Experiment
from simstudy.functions import revision_of
from simstudy.model import limits
from simstudy.model.manifest import STUDY_FILE
from simstudy.model.matching import select
from simstudy.model.values import Component, Scenario
from simstudy.stats.measures import MEASURES
from simstudy.stats.precision import check_targets
from simstudy.stats.reference import read_reference
from simstudy.studyfile import bundled, checks
from simstudy.studyfile.grid import Grid
from simstudy.studyfile.nodes import Node, from_python
from simstudy.studyfile.resolver import MEASURE_ROLE, Resolver
from simstudy.studyfile.schema import StudyFile, validate
from simstudy.studyfile.signatures import Signature
from simstudy.studyfile.study import Study
from simstudy.studyfile.yamlfile import read_yaml, write_yaml
from simstudy.terminal import Say
from simstudy.usercode.finder import Finder, NamedFunction
from simstudy.usercode.other_files import copy_paths, is_script, matches
from simstudy.usercode.program import Program, as_experiment
from simstudy.usercode.renaming import Renames

StudySource = str | Path | Mapping[str, Any]


def open_study(
    study: StudySource,
    say: Say = terminal.say,
    homes: Mapping[str, Path] | None = None,
    **overrides: Any,
) -> Study:
    """Load a file, a bundled study or a dict. `overrides` replace its keys, unless they are None.

    `homes` says where the modules came from, if `study` is a result folder's copy.
    """
    file = None if isinstance(study, Mapping) else bundled.locate(study)
    root = read_yaml(file) if file else from_python(study, "study")
    given = {
        key: from_python(value, f"--{key}") for key, value in overrides.items() if value is not None
    }
    root = Node(root.mapping("'grid: ...'") | given, root.where)
    settings, namesakes = validate(root), set[str]()
    while True:
        with root.value.get("renamed", root).blamed():
            renames = Renames(settings.renamed)
        folder = file.parent if file else Path()
        finder = Finder(folder, settings.seed, homes or {}, namesakes, renames, say)
        try:
            return _load(root, settings, finder, file)
        except checks.Namesakes as clash:
            namesakes.add(clash.name)


def _load(root: Node, settings: StudyFile, finder: Finder, file: Path | None) -> Study:
    stated = {key: node for key, node in root.value.items() if node.value is not None}
    nodes = dict.fromkeys(StudyFile.model_fields, Node([], root.where)) | stated
    blocks = stated.get("grid", Node({}, root.where))
    factors = {
        name for block in blocks.listed() if isinstance(block.value, dict) for name in block.value
    }
    late = [name for name in ("replication", "setup") if name not in factors]
    if "setup" in late and "setup" not in stated:
        late.remove("setup")

    named = stated.get("experiment", Node(next(iter(bundled.EXPERIMENTS)), root.where))
    found = _find_experiment(named, finder, bundled.EXPERIMENTS)
    experiment = as_experiment(found.thing)
    resolver = Resolver(finder, {**experiment.components, MEASURE_ROLE: MEASURES}, late)
    resolver.respell(named, found.spelling)
    with named.blamed(f"the experiment {found.component.name} "):
        signature, late_here = Signature.of(experiment.generate, ("rng",)).without(late)
    setups = _components(stated.get("setup"), (), "setup", resolver)
    if len(setups) > 1 or (setups and setups[0].late):
        raise nodes["setup"].error("a setup is one function of `rng` and the factors")
    program = Program(
        settings.seed,
        replace(found.component, late=late_here),
        setups[0] if setups else None,
        _components(stated.get("methods"), experiment.methods, "method", resolver),
        _components(stated.get("metrics"), experiment.metrics, "metric", resolver),
        finder.code,
        settings.timeout,
        settings.keep_estimates,
        str(Path.cwd()),
        str(finder.folder.resolve()),
    )
    if not program.methods:
        raise root.error("'methods' is missing")

    consumers = [*setups, *program.methods, *program.metrics]
    common = settings.common_random_numbers
    grid = Grid(found.component.key_name, experiment, signature, consumers, resolver, common)
    listed = list(grid.scenarios(blocks, nodes["exclude"], program.methods))
    scenarios = _distinct(listed, blocks)
    measures = _components(stated.get("measures"), (), MEASURE_ROLE, resolver)
    checks.check_settings(settings, program, grid.factors, len(scenarios), nodes)
    checks.check_measures(measures, program, nodes["measures"])
    with nodes["renamed"].blamed():
        finder.check_renames()
    with program.code.active():
        costs = [checks.check_scenario(program, *pair, grid.factors, nodes) for pair in scenarios]
        levels = {
            c.key: c for s, _ in scenarios for c in s.factors.values() if isinstance(c, Component)
        }
        notes = [note for c in levels.values() for note in program.bind(c).notes()]

    name = settings.name or (file.stem if file else "study")
    copies = finder.code.files | finder.code.copies(finder.code.modules)
    fixed = from_python({"name": name, "seed": settings.seed}, root.where).value
    document = fixed | resolver.portable(root).value | fixed
    if settings.renamed:
        document["renamed"] = from_python(finder.renames.stated, root.where)
    if settings.depends:
        scripts, patterns = _declared_scripts(settings.depends, program, nodes["depends"])
        copies, document["depends"] = scripts | copies, from_python(patterns, root.where)
    reference = finder.folder / settings.reference if settings.reference else None
    if reference:
        is_taken = reference.name.casefold() in map(str.casefold, [*copies, STUDY_FILE])
        kept_as = f"reference/{reference.name}" if is_taken else reference.name
        with nodes["reference"].blamed():
            copies[kept_as] = limits.read_bytes(reference, limits.REFERENCE_BYTES)
        document["reference"] = Node(kept_as, root.where)
    study = Study(
        name=name,
        file=file,
        settings=settings,
        program=program,
        factors=grid.factors,
        defaults=grid.defaults,
        scenarios=[scenario for scenario, _ in scenarios],
        blocks=_members(listed),
        measures=measures,
        costs=costs,
        notes=list(dict.fromkeys([*finder.notes, *notes])),
        reference=kept_as if reference else None,
        text=write_yaml(document),
        copies=copies,
    )
    checks.check_tables(study.manifest, nodes["tables"])
    with nodes["replications"].blamed():
        check_targets(study.manifest)
    with nodes["draw"].blamed():
        select(study.manifest, settings.draw)
    if reference:
        read_reference(reference, study.manifest)
    return study


def _declared_scripts(
    patterns: list[str], program: Program, node: Node
) -> tuple[dict[str, bytes], list[str]]:
    """Return the copies to keep of the files in `depends`, and the patterns that those satisfy."""
    folder, copies, satisfied = Path(program.study_folder), dict[str, bytes](), []
    for pattern in patterns:
        if not (names := matches(folder, pattern)):
            raise node.error(f"no file matches '{pattern}' (looked in {folder})")
        places = {n: copy_paths(n, folder, program.code) for n in names if is_script(n)}
        with node.blamed():
            for name, paths in places.items():
                copies |= dict.fromkeys(paths, limits.read_bytes(folder / name, limits.GIVEN_BYTES))
        if all(name in places.get(name, ()) for name in names) and not Path(pattern).anchor:
            satisfied.append(pattern)
    return copies, satisfied


def _find_experiment(node: Node, finder: Finder, experiments: Mapping[str, str]) -> NamedFunction:
    if (name := str(node.value).lower()) in experiments:
        thing = pkgutil.resolve_name(experiments[name])
        component = Component(name, experiments[name], str(revision_of(thing.generate)), True)
        return NamedFunction(thing, component, name)
    with node.blamed():
        found = finder.find(node.value, "experiment", dict.fromkeys(experiments, Experiment))
    if not callable(found.thing) and not isinstance(found.thing, Experiment):
        raise node.error(f"{found.component.name} is neither a function nor a simstudy.Experiment")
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
    distinct = checks.Distinct()
    return [component for component in components if distinct.add(component, node)]


def _distinct(found: Iterable[tuple[Scenario, Node]], blocks: Node) -> list[tuple[Scenario, Node]]:
    levels: dict[str, checks.Distinct] = defaultdict(checks.Distinct)
    scenarios: dict[str, tuple[Scenario, Node]] = {}
    for scenario, block in found:
        for name, value in scenario.factors.items():
            levels[name].add(value, block.value.get(name, block))
        scenarios.setdefault(scenario.key, (scenario, block))
    if not scenarios:
        raise blocks.error("no scenario is left to run")
    return list(scenarios.values())


def _members(listed: list[tuple[Scenario, Node]]) -> list[list[int]]:
    """Return the positions of each block's scenarios. Two blocks may share one."""
    positions: dict[str, int] = {}
    members: dict[int, list[int]] = defaultdict(list)
    for scenario, block in listed:
        members[id(block)].append(positions.setdefault(scenario.key, len(positions)))
    return list(members.values())
