"""study/requirements.txt: the versions that a folder's rows were computed with, for pip."""

from collections.abc import Sequence

from simstudy.store.provenance import RunRecord

REQUIREMENTS = "requirements.txt"
# This tells the file from one of that name that the study gives to a function.
HEADER = b"# The versions that simstudy computed these results with"


def requirements(runs: Sequence[RunRecord]) -> bytes:
    """Return the file's content. Where `runs` differ, the latest one's version stands."""
    versions: dict[str, str] = {}
    for run in runs:
        versions |= run["versions"] | run.get("distributions", {})
    python = versions.pop("python", "of an unknown version")
    # A local version such as 2.1+cpu names a build that only its own index has.
    lines = (f"{name.replace('_', '-')}=={v.partition('+')[0]}\n" for name, v in versions.items())
    return HEADER + f", on Python {python}.\n{''.join(sorted(lines))}".encode()
