"""The experiments and studies that ship with the package."""

from pathlib import Path

from simstudy.errors import InputError, unknown

EXPERIMENTS = {
    "ica": "simstudy.ica.experiment:ICA",
    "denoising": "simstudy.denoising.experiment:DENOISING",
}
"""Each experiment as `module:attribute`, to be imported only if used. The first is the default."""

_PACKAGE = Path(__file__).parents[1]
# The wheel holds configs/ inside the package; a checkout has it beside the package.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CONFIGS.glob("*.yaml"))}


def locate(study: str | Path) -> Path:
    """Return the path `study` if it is a file, or else that of the bundled study of that name."""
    path = Path(study).expanduser()
    if path.is_file() or (path.exists() and not path.is_dir()):
        return path
    if str(study).lower() in studies():
        return studies()[str(study).lower()]
    nearby = [str(file) for file in path.parent.glob("*.y*ml")]
    if path.is_dir():
        nearby = [
            str(file) for pattern in ("*.y*ml", "study/*.yaml") for file in path.glob(pattern)
        ]
    raise InputError(unknown("study file or bundled study", str(study), [*nearby, *studies()]))
