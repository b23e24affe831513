"""Telling the user of a file that does slow work as it is imported, such as a script's old loop."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from simstudy.usercode.importer import Source

# Below this, reading a data file at import would be remarked on. Above it, the user waits unaware.
SLOW_IMPORT_SECONDS = 3.0


@contextmanager
def slow_import_named(modules: Mapping[str, Source], say: Callable[[str], None]) -> Iterator[None]:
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
    """Describe the innermost module-level line that is running, unless it is a library's."""
    for frame, number in traceback.walk_stack(sys._current_frames()[thread]):
        if frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals:
            if source := modules.get(frame.f_globals["__name__"]):
                text = source.content.splitlines()[number - 1].decode(errors="replace").strip()
                return f"{source.path.name} is slow to import. Line {number}, `{text[:60]}`"
            return None
    return None
