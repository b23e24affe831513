"""The commands: parse, call the Python API, print. Heavy imports wait until one is chosen."""

import faulthandler
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from math import ceil
from pathlib import Path
from typing import Annotated, Any

import typer

import simstudy
from simstudy.cli import INTERRUPTED, INTERRUPTED_MESSAGE
from simstudy.errors import InputError, RunError
from simstudy.terminal import duration, printable, say

FAILED, BAD_INPUT = 1, 2
MAX_LISTED = 120

app = typer.Typer(
    help="Reproducible Monte Carlo simulation studies.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Study = Annotated[
    str, typer.Argument(metavar="STUDY", help="A YAML file, or a bundled study's name.")
]
Dir = Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Default: results/<name>.")]
Override = Annotated[int | None, typer.Option(metavar="N", help="In place of the study's.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="FACTOR=VALUE", help="Compute only these scenarios. May be repeated."),
]
Redo = Annotated[bool, typer.Option("--redo", help="Compute the stored rows again.")]
Method = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="With --redo, only this method's. May be repeated."),
]
Keep = Annotated[
    bool, typer.Option("--keep", help="My edit changed no result: check that, and keep the rows.")
]
Workers = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help="Local processes; 0 for no Dask. Default: one a core, if the work is long.",
    ),
]
Figures = Annotated[bool, typer.Option(help="Draw the figures.")]


@contextmanager
def _exit_statuses() -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
    except KeyboardInterrupt:
        print(INTERRUPTED_MESSAGE, file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None


def _command(function: Callable[..., None]) -> None:
    """Make `function` the command that is named by the first word of its name."""
    app.command(function.__name__.partition("_")[0])(_exit_statuses()(function))


def _options_for_python(context: typer.Context) -> dict[str, Any]:
    """Return a command's options, which have the names of the Python function's parameters."""
    return context.params | {"where": _levels(context.params["where"] or [])}


def _levels(pairs: list[str]) -> dict[str, list[str]]:
    where: dict[str, list[str]] = {}
    for pair in pairs:
        factor, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--where takes FACTOR=VALUE, not '{pair}'")
        where.setdefault(factor.strip(), []).append(value.strip())
    return where


def _show(results: "simstudy.Results") -> None:
    if tables := str(results):
        say(f"\n{tables}\n")
    remarks = results.remarks
    if results.n_failed:
        remarks.append(
            f"For a row's traceback: simstudy replay {shlex.quote(str(results.folder))} ID"
        )
    for line in filter(
        None, [*remarks, f"Report: {results.folder / 'report.html'}", results.verdict]
    ):
        say(line)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        say(f"simstudy {metadata.version('simstudy')}")
        raise typer.Exit


@app.callback()
def _main_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@_command
def run(
    context: typer.Context,
    study: Study,
    out: Out = None,
    replications: Override = None,
    seed: Override = None,
    where: Where = None,
    shard: Annotated[
        str | None,
        typer.Option(
            metavar="I/N", help="Compute share I of N. Shards may use one folder at once."
        ),
    ] = None,
    workers: Workers = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS_OR_FILE", help="Use a running Dask cluster.")
    ] = None,
    cluster: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start workers on a batch system.")
    ] = None,
    redo: Redo = False,
    method: Method = None,
    keep: Keep = False,
    figures: Figures = True,
) -> None:
    """Compute what is missing of a study, and write its report."""
    results = simstudy.run(**_options_for_python(context))
    if shard is None:
        _show(results)
    else:
        say("\n".join(results.remarks))
    raise typer.Exit(0 if results.complete and not results.stale_outputs else FAILED)


@_command
def submit(
    context: typer.Context,
    study: Study,
    cluster: Annotated[Path, typer.Option(metavar="FILE", help="Describes a job, and how many.")],
    out: Out = None,
    replications: Override = None,
    seed: Override = None,
    where: Where = None,
    redo: Redo = False,
    method: Method = None,
    keep: Keep = False,
    figures: Figures = True,
) -> None:
    """Hand a study to SLURM as a job array that ends with the report, and return."""
    folder = simstudy.submit(**_options_for_python(context))
    say(f"To follow it: simstudy status {shlex.quote(str(folder))}")
    say(f"The report will be {folder / 'report.html'}")


@_command
def status(folder: Dir) -> None:
    """Show what is done, failed and missing, the jobs, and the time left."""
    say(str(simstudy.status(folder)))


@_command
def cancel(folder: Dir) -> None:
    """End a folder's submitted jobs for good. What they have finished is kept."""
    count = simstudy.cancel(folder)
    say(f"Jobs ended: {count:,}." if count else f"{folder} has no submitted job in the queue.")


@_command
def plan(
    study: Study, out: Out = None, replications: Override = None, seed: Override = None
) -> None:
    """Check a study; list its scenarios, what is stored, and the time and memory it needs."""
    made = simstudy.plan(study, out, replications=replications, seed=seed)
    say(
        made.scenarios.to_string(
            index=False, max_rows=MAX_LISTED, formatters={"seconds": "{:,.1f}".format}
        )
    )
    say("\n".join(["", f"{len(made.scenarios):,} scenarios.", *made.notes]))
    if made.seconds:
        say(f"Estimated time: {duration(made.seconds)} on one core, to share among the workers.")
        say("Starting them and drawing the figures come on top.")
        say(f"Estimated memory: {ceil(made.memory / 1e6):,} MB for the largest replication.")
    say(
        f"The results take about {ceil(made.disk / 1e6):,} MB on disk, and "
        f"{ceil(made.driver_memory / 1e6):,} MB of memory to sum up."
    )


@_command
def report(folder: Dir) -> None:
    """Rebuild the tables, figures and report from stored rows, also during a run."""
    from simstudy.api.results import open_results

    results = open_results(folder, say)
    results.report(say=say)
    _show(results)
    raise typer.Exit(FAILED if results.stale_outputs else 0)


@_command
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Result folders.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or one to add to.")],
    figures: Figures = True,
) -> None:
    """Join result folders of one study, and write the report. They are left as they are."""
    results = simstudy.merge(folders, out, figures=figures)
    _show(results)
    raise typer.Exit(FAILED if results.stale_outputs else 0)


@_command
def compare(
    folder: Dir,
    reference: Annotated[
        Path | None, typer.Argument(metavar="[REFERENCE]", help="A CSV file. Default: the study's.")
    ] = None,
) -> None:
    """Hold the results against published values."""
    from simstudy.api.results import open_results

    comparison = open_results(folder, say).compare(reference)
    say(f"{comparison}\n\n{comparison.verdict}")
    raise typer.Exit(0 if comparison.agrees else FAILED)


@_command
def replay(
    folder: Dir,
    row_id: Annotated[str, typer.Argument(metavar="ID", help="A row's id.")],
    force: Annotated[
        bool, typer.Option("--force", help="Run it here even if it crashes or times out.")
    ] = False,
) -> None:
    """Rerun one replication in this process, and show any traceback."""
    from simstudy.model.rows import FAILURES

    faulthandler.enable(sys.__stderr__ or sys.stderr)
    again = simstudy.replay(folder, row_id, force=force)
    say("\n".join([again.description, *again.notes]))
    for error in again.errors:
        say("".join(traceback.format_exception(error)))
    for name, value in {"status": again.status, **again.values, "warnings": again.warnings}.items():
        if value != "":
            say(f"{name}: {value}")
    verdicts = {True: "This equals the stored row.", False: "This differs from the stored row."}
    say("No such row is stored." if again.equals_stored is None else verdicts[again.equals_stored])
    raise typer.Exit(
        FAILED if again.errors or again.status in FAILURES or not again.equals_stored else 0
    )


@_command
def verify(
    folder: Dir,
    every_row: Annotated[
        bool, typer.Option("--every-row", help="Compute all rows again, and not only a sample.")
    ] = False,
    workers: Workers = None,
) -> None:
    """Check that the outputs follow from the rows, and the rows from the folder's own code."""
    verification = simstudy.verify(folder, every_row, workers=workers)
    say(str(verification))
    raise typer.Exit(0 if verification.passed else FAILED)


@_command
def init(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A bundled study.")],
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to put it.")] = Path(),
) -> None:
    """Copy a bundled study, with its files, to edit."""
    from simstudy.cli import catalog

    path = catalog.init(name, folder)
    say(f"Wrote {path}. Edit it, then: simstudy run {shlex.quote(str(path))}")


@_command
def list_everything() -> None:
    """List the bundled studies, measures, sources, methods and metrics, with their parameters."""
    from simstudy.cli import catalog

    say("\n".join(catalog.listing()))
