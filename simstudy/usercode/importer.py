"""A study's own modules and files as they were when it was loaded, usable in any process.

`UserCode` holds their text and is an import hook for it, so workers need no shared disk and an edit
during a run changes nothing. The modules are in `sys.modules` only while it is `active`, so two
studies can share a worker or a notebook though both have a `helper.py`.
"""

import hashlib
import importlib
import inspect
import linecache
import os
import pickle
import random
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from simstudy import patches
from simstudy.usercode.copying import unpickled
from simstudy.usercode.entropy import Entropy
from simstudy.usercode.generators import (
    GENERATORS,
    SEEDED_LIBRARIES,
    global_generators_kept,
    global_states,
    reseed,
    seed_globals,
    seed_library,
)
from simstudy.usercode.installed import is_installed, is_local
from simstudy.usercode.settings import ProcessSettings, SettingsChanges

_SHARED = "modules.pickle"
_STAND_IN = f"from {__name__} import import_shared\nimport_shared(__name__, __file__)\n"


@dataclass(frozen=True)
class Source:
    path: Path
    """Where the module was read from. Tracebacks show this path, but it is not read again."""
    content: bytes

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"

    def package(self, name: str) -> str:
        """Return the package that relative imports start from, given the module's `name`."""
        return name if self.is_package else name.rpartition(".")[0]


def _take_local_modules(names: set[str]) -> dict[str, ModuleType]:
    """Remove the user's modules that came by other routes, so that the next load sees any edit."""
    files = {name: getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in names}
    local = (name for name, file in files.items() if str(file).endswith(".py") and is_local(file))
    return {name: sys.modules.pop(name) for name in local}


@dataclass
class UserCode:
    study_seed: int = 0
    modules: dict[str, Source] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """Files given as parameters, and pickled function objects, by name."""
    targets: list[str] = field(default_factory=list)
    """The functions that the study names, in the order in which they were first loaded."""
    former_names: dict[str, str] = field(default_factory=dict)
    """The name that each renamed module had first, which still seeds its generators."""

    def __post_init__(self) -> None:
        self._imported: dict[str, ModuleType] = {}
        self._unpickled: dict[str, Any] = {}
        self.generators: dict[str, Any] = {}
        """The generators that the code keeps in its global variables, by name."""
        self._seed = ""
        self.entropy = Entropy(self.modules, self.former_names)
        self.needs_seed = False
        """Whether the code is known to have a generator that `seed` must seed."""
        self.drew_nothing: set[str] = set()
        """The modules that were imported without a draw from a global or unseeded generator."""
        self.changes: dict[str, SettingsChanges] = {}
        """What each module has changed of the process's settings, in the order of import."""
        self._library_variables: dict[str, str] = {}
        self._start: ProcessSettings | None = None
        self._settings: ProcessSettings | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return UserCode, tuple(getattr(self, each.name) for each in fields(self))

    @contextmanager
    def active(self) -> Iterator[list[warnings.WarningMessage]]:
        """Put the modules in force, with what they set at import. Yields what the code warns of."""
        hidden, outside = self._take_modules(), ProcessSettings.current()
        hidden |= {name: sys.modules[name] for name in self._imported.keys() & sys.modules.keys()}
        known = sys.modules.keys() - self._imported.keys()
        sys.modules.update(self._imported)
        sys.meta_path.insert(0, self)
        try:
            with (
                warnings.catch_warnings(record=True) as caught,
                patches.entropy_from(self.entropy.draw),
            ):
                try:
                    self._start = self._start or ProcessSettings.initial()
                    (self._settings or self._start).apply()
                    self._search_beside()
                    yield caught
                finally:
                    self._settings = ProcessSettings.current()
        finally:
            outside.apply()
            sys.meta_path.remove(self)
            self._imported = self._take_modules() | _take_local_modules(sys.modules.keys() - known)
            sys.modules.update(hidden)
        for each in caught:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)

    def folders(self) -> list[Path]:
        """Return the folders that the top-level modules and packages were read from."""
        tops = (source for name, source in self.modules.items() if "." not in name)
        return list(dict.fromkeys(source.path.parents[source.is_package] for source in tops))

    def _search_beside(self) -> None:
        """Let `importlib` find a file beside the code, as it would beside a script."""
        sys.path += [folder for folder in map(str, self.folders()) if folder not in sys.path]

    def _take_modules(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self.modules if name in sys.modules}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        source = self.modules[name]
        spec = ModuleSpec(name, self, origin=str(source.path))  # type: ignore[arg-type]
        spec.has_location = True
        if source.is_package:
            spec.submodule_search_locations = [str(source.path.parent)]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source, settings = self.modules[module.__name__], ProcessSettings.current()
        lines, file = decode_source(source.content).splitlines(keepends=True), self._file_of(source)
        linecache.cache[file] = (len(source.content), None, lines, file)
        # What a module draws as it is imported must be the same on every worker.
        entropy, outer = self.entropy, (self.entropy.seed, self.entropy.counts)
        seeded_as = self.former_names.get(module.__name__, module.__name__)
        with global_generators_kept(), patches.entropy_from(entropy.draw):
            seed_globals(seeded_as)
            entropy.restart(f"{self.study_seed} {seeded_as}")
            before = global_states(with_numba=False)
            try:
                exec(compile(source.content, file, "exec", dont_inherit=True), vars(module))
                if not entropy.counts and global_states(with_numba=False) == before:
                    self.drew_nothing.add(module.__name__)
            finally:
                entropy.seed, entropy.counts = outer
        self.changes[module.__name__] = SettingsChanges.between(settings, ProcessSettings.current())
        known = {id(generator) for generator in self.generators.values()}
        for name, value in vars(module).items():
            if isinstance(value, GENERATORS) and id(value) not in known:
                self._adopt(f"{seeded_as}.{name}", value)

    def _file_of(self, source: Source) -> str:
        """Return a file that has this very text, for its code to name.

        That is a private copy if the user's file has been edited since. Under the live name, a
        cache such as Numba's would keep the old code for the new file.
        """
        with suppress(OSError):
            if not source.content or source.path.read_bytes() == source.content:
                return str(source.path)
        version = hashlib.sha256(source.content).hexdigest()[:12]
        return str(self._private_copy(f"{version}/{source.path.name}", source.content))

    def _adopt(self, name: str, generator: Any) -> None:
        if not isinstance(generator, random.SystemRandom):
            self.generators[name], self.needs_seed = generator, True
            reseed(generator, self._seed + name)

    def seed(self, seed: str) -> None:
        """Seed the generators that the code keeps or will make, and those of other libraries."""
        self._seed = seed
        self.entropy.restart(seed)
        self.seed_libraries()
        for name, generator in self.generators.items():
            reseed(generator, seed + name)

    def seed_libraries(self) -> None:
        for name in SEEDED_LIBRARIES:
            self.seed_new_library(name)
        self.needs_seed |= self.entropy.is_used

    def seed_new_library(self, name: str) -> None:
        """Seed a module that may have been imported in mid-call, if it has a generator."""
        if name in SEEDED_LIBRARIES:
            self.needs_seed |= seed_library(name, self._seed)

    def note_variable(self, name: bytes | str, value: bytes | str) -> None:
        """Keep for all files an environment variable that a library sets as it is imported."""
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if frame and (file := frame.f_globals.get("__file__")) and is_installed(Path(file)):
            self._library_variables[os.fsdecode(name)] = os.fsdecode(value)

    def load_targets(self) -> ProcessSettings:
        """Import each of `targets` under the same process settings, and return those settings."""
        start = self._start or ProcessSettings.initial()
        for target in self.targets:
            start.switch_from(ProcessSettings.current())
            self.seed_libraries()
            self.find(target)
            start = replace(start, environment=start.environment | self._library_variables)
        start.switch_from(ProcessSettings.current())
        return start

    def find(self, target: str) -> Any:
        """Return the object at `module:attribute`, or in the file `name.pickle`."""
        if target not in self.targets:
            self.targets.append(target)
        if target in self.files:
            if target not in self._unpickled:
                self._unpickled[target], generators = unpickled(self.files[target])
                for index, generator in enumerate(generators):
                    self._adopt(f"{target.partition('-')[0]}.{index}", generator)
            return self._unpickled[target]
        module, _, attribute = target.partition(":")
        return getattr(importlib.import_module(module), attribute)

    def path_of(self, name: str) -> Path:
        """Return the path of a copy of one of `files`, which lasts as long as this object."""
        return self._private_copy(name, self.files[name])

    def _private_copy(self, name: str, content: bytes) -> Path:
        self._folder = self._folder or tempfile.TemporaryDirectory(
            prefix="simstudy-", ignore_cleanup_errors=True
        )
        path = Path(self._folder.name, name)
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        return path

    def copies(self, names: Iterable[str]) -> dict[str, bytes]:
        """Return these modules by relative path, laid out so that they import from one folder."""
        laid_out = {}
        for name in names:
            source = self.modules[name]
            folders = name.split(".") if source.is_package else name.split(".")[:-1]
            laid_out["/".join([*folders, source.path.name])] = source.content
        return laid_out

    def work_in(self, folder: Path) -> None:
        """Use a runner's scratch folder, which is removed however the runner ends.

        The processes that the code starts, such as joblib's, import its modules from there.
        """
        self._folder = tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True)
        (folder / _SHARED).write_bytes(pickle.dumps(replace(self, files={}, targets=[])))
        for name in {name.partition(".")[0] for name in self.modules}:
            (folder / f"{name}.py").write_text(_STAND_IN)
        sys.path.insert(0, str(folder))


def import_shared(name: str, stand_in: str) -> None:
    """Replace the module `name`, which is being imported from `stand_in`, with the user's."""
    sys.meta_path.insert(0, pickle.loads(Path(stand_in).with_name(_SHARED).read_bytes()))
    del sys.modules[name]
    importlib.import_module(name)
