"""From a name, `file.py:function`, `module:function` or a function object to what it stands for."""

import hashlib
import re
import sys
import threading
import traceback
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simstudy.errors import describe, unknown
from simstudy.experiment import Experiment
from simstudy.functions import Function, revision_of
from simstudy.model import limits
from simstudy.model.manifest import STUDY_FILE
from simstudy.model.values import Component, GivenFile
from simstudy.usercode import reach
from simstudy.usercode.importer import Source, UserCode
from simstudy.usercode.imports import Collector, module_name
from simstudy.usercode.objects import ObjectSnapshot, is_superseded
from simstudy.usercode.renaming import Renames

# An import that takes longer, as of a script's old loop, is named. Reading data takes less.
SLOW_IMPORT_SECONDS = 3.0
_FILE_REFERENCE = re.compile(r"(.+\.py|.+\.pickle):(\w+)", re.DOTALL)
_MODULE_REFERENCE = re.compile(r"([^\W\d]\w*(?:\.\w+)*):(\w+)")


def names_code(value: Any) -> bool:
    """Whether a value can only be meant as a function."""
    return callable(value) or (isinstance(value, str) and bool(re.search(r"\.(py|pickle):", value)))


def object_name(thing: Any) -> str:
    """Return the name by which a study knows a function object, or an `Experiment`."""
    named = thing.generate if isinstance(thing, Experiment) else thing
    return re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__))


@dataclass(frozen=True)
class NamedFunction:
    thing: Any
    component: Component
    """The function as a `Component`, with no parameters yet."""
    spelling: str
    """How the result folder's copy of the study file names the function."""


class Finder:
    """Finds functions and files for one study, and gathers the user's into `code`."""

    def __init__(
        self,
        folder: Path,
        seed: int,
        homes: Mapping[str, Path],
        namesakes: Container[str],
        renames: Renames,
        say: Callable[[str], None],
    ) -> None:
        """Function objects whose name is in `namesakes` are told apart by their fingerprints."""
        self.folder, self._namesakes, self.renames = folder, namesakes, renames
        self.code, self._say = UserCode(seed), say
        self._collector = Collector(self.code, folder, homes)
        self._found: dict[Any, tuple[Any, NamedFunction]] = {}
        self._given: dict[Path, str] = {}
        self.notes: list[str] = []

    def find(self, wanted: object, role: str, catalog: Mapping[str, Function]) -> NamedFunction:
        key = (role, wanted if isinstance(wanted, str) else id(wanted))
        if key not in self._found:
            self._found[key] = wanted, self._find(wanted, role, catalog)
        return self._found[key][1]

    def check_renames(self) -> None:
        """Raise ValueError if the study's `renamed` does not fit the functions that were found."""
        components = (found.component for _, found in self._found.values())
        self.renames.check(list(dict.fromkeys(c.name for c in components if not c.is_builtin)))

    def _find(self, wanted: Any, role: str, catalog: Mapping[str, Function]) -> NamedFunction:
        if callable(wanted) or isinstance(wanted, Experiment):
            name = getattr(wanted, "__name__", "")
            if name not in catalog or catalog[name] is not wanted:
                return self._from_object(wanted)
            wanted = name
        if not isinstance(wanted, str):
            raise ValueError(
                f"a {role} is a function, a name or {{name: ..., parameter: ...}}, "
                f"not {type(wanted).__name__}"
            )
        if match := _FILE_REFERENCE.fullmatch(wanted):
            reader = self._from_file if match[1].endswith(".py") else self._from_pickle
            return reader(self.folder / Path(match[1].replace("\\", "/")).expanduser(), match[2])
        if match := _MODULE_REFERENCE.fullmatch(wanted):
            return self._from_module(match[1], match[2])
        name = wanted if wanted in catalog else wanted.lower()
        if name not in catalog:
            advice = "; name a function of your own as file.py:function" if "." in wanted else ""
            raise ValueError(unknown(role, wanted, catalog) + advice)
        # A function in a user's own catalog is covered by the fingerprint of their experiment.
        revision = revision_of(catalog[name])
        component = Component(name, f"{role}/{name}", str(revision or 0), revision is not None)
        return NamedFunction(catalog[name], component, name)

    def _from_file(self, path: Path, attribute: str) -> NamedFunction:
        if not path.is_file():
            beside = (file.name for file in path.parent.glob("*.py"))
            raise ValueError(f"{unknown('file', path.name, beside)} (looked in {path.parent})")
        module = self._collector.add_file(path)
        return self._from_source(f"{path.name}:{attribute}", module, attribute, {module})

    def _from_module(self, module: str, attribute: str) -> NamedFunction:
        local = self._collector.add_module(module)
        return self._from_source(f"{module}:{attribute}", module, attribute, local)

    def _from_source(
        self, name: str, module: str, attribute: str, local: set[str]
    ) -> NamedFunction:
        target, sources = f"{module}:{attribute}", self.code.modules
        if old_file := (self.renames.first_name(name) or "").rpartition(":")[0]:
            self.code.former_names.setdefault(module, module_name(old_file))
        thing = self._load(target)
        if not local:
            # Of an installed package only this module is read. The checks notice the rest.
            file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
            sources = {module: Source(file, file.read_bytes())} if file.suffix == ".py" else {}
        fingerprint = reach.fingerprint(sources, self.code.drew_nothing, {module: attribute})
        return self._named(thing, name, target, fingerprint, local, name)

    def _from_object(self, thing: Any) -> NamedFunction:
        named = thing.generate if isinstance(thing, Experiment) else thing
        name = object_name(thing)
        try:
            snapshot = ObjectSnapshot(thing, self._collector)
            if name in self._namesakes:
                name = f"{name}_{snapshot.fingerprint[:6]}"
            target = f"{name}-{snapshot.fingerprint}.pickle"
            self.code.files[target] = snapshot.pickled()
        except Exception as error:
            raise ValueError(f"{name} cannot be sent to workers: {describe(error)}") from error
        self.code.targets.append(target)
        if is_superseded(named):
            self.notes.append(
                f"The study holds an earlier {name}, which has been defined anew since. "
                "To use the new one, make the study's dict again."
            )
        spelling = f"{target}:{name}"
        return self._named(thing, name, target, snapshot.fingerprint, snapshot.imported, spelling)

    def _from_pickle(self, path: Path, name: str) -> NamedFunction:
        """Load a function object as a result folder keeps it."""
        self.code.files[path.name] = limits.read_bytes(path, limits.GIVEN_BYTES)
        thing, fingerprint = self._load(path.name), path.stem.partition("-")[2]
        if name in self._namesakes:
            name = f"{name}_{fingerprint[:6]}"
        imported = ObjectSnapshot(thing, self._collector).imported
        return self._named(thing, name, path.name, fingerprint, imported, f"{path.name}:{name}")

    def _named(
        self, thing: Any, name: str, target: str, fingerprint: str, local: set[str], spelling: str
    ) -> NamedFunction:
        revision = revision_of(thing)
        component = Component(
            name,
            target,
            str(revision or fingerprint),
            is_builtin=revision is not None,
            modules=self._collector.closure(local),
            former_name=self.renames.first_name(name),
        )
        return NamedFunction(thing, component, spelling)

    def _load(self, target: str) -> Any:
        module, _, attribute = target.partition(":")
        with self.code.active(), _slow_import_named(self.code.modules, self._say):
            try:
                return self.code.find(target)
            except (Exception, SystemExit) as error:
                if isinstance(error, AttributeError) and module in sys.modules:
                    functions = (k for k, v in vars(sys.modules[module]).items() if callable(v))
                    raise ValueError(
                        unknown(f"function of {module}", attribute, functions)
                    ) from None
                raise ValueError(f"importing {module} failed: {self._where(error)}") from error

    def _where(self, error: BaseException) -> str:
        ours = {str(source.path) for source in self.code.modules.values()}
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in ours]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        return describe(error) + place

    def given_file(self, text: str, *, required: bool) -> GivenFile | None:
        """Return the file that a parameter's `text` names, or None if it is no file's name."""
        try:
            path = self.folder / Path(text).expanduser()
            is_file = bool(path.suffix) and path.is_file()
        except (OSError, RuntimeError):
            path, is_file = self.folder / text, False
        if not (required or is_file):
            return None
        if path not in self._given:
            content = limits.read_bytes(path, limits.GIVEN_BYTES)
            if path.name.casefold() == STUDY_FILE:
                raise ValueError(f"a result folder keeps the study as {STUDY_FILE}; rename {path}")
            if self.code.files.setdefault(path.name, content) != content:
                raise ValueError(f"two different files are called {path.name}; rename one")
            if sum(map(len, self.code.files.values())) > limits.GIVEN_BYTES:
                raise ValueError(
                    f"the study's files pass the limit of {limits.GIVEN_BYTES >> 20} MiB"
                )
            self._given[path] = hashlib.sha256(content).hexdigest()[:32]
        return GivenFile(path.name, self._given[path], as_path=required)


@contextmanager
def _slow_import_named(modules: Mapping[str, Source], say: Callable[[str], None]) -> Iterator[None]:
    """Name the line of `modules` at which this thread is, if it stays in here for some seconds."""
    importer, is_done = threading.get_ident(), threading.Event()

    def watch() -> None:
        while not is_done.wait(SLOW_IMPORT_SECONDS):
            if line := _own_line(importer, modules):
                say(
                    f"{line}, runs whenever the file is imported, and every worker imports it "
                    'again. Put a script\'s own work under `if __name__ == "__main__":`.'
                )
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_done.set()
        watcher.join()


def _own_line(thread: int, modules: Mapping[str, Source]) -> str | None:
    """Say which line makes an import slow, unless the innermost running one is a library's."""
    for frame, number in traceback.walk_stack(sys._current_frames()[thread]):
        if frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals:
            if source := modules.get(frame.f_globals["__name__"]):
                text = source.content.splitlines()[number - 1].decode(errors="replace").strip()
                return f"{source.path.name} is slow to import. Line {number}, `{text[:60]}`"
            return None
    return None
