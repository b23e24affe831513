"""Other Pythons to run the package with: newer ones, ARM's, Windows', and with old libraries."""

import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from support import ROOT, tool, write

PIP = [sys.executable, "-m", "pip", "--quiet", "--quiet", "--disable-pip-version-check"]


def call(*command):
    subprocess.run(list(map(str, command)), check=True)


def wheel():
    call(*PIP, "wheel", "--no-deps", ROOT)
    return next(Path().glob("*.whl"))


def oldest_python():
    pins = [requirement.replace(">=", "==") for requirement in requirements_on()]
    call(sys.executable, "-m", "venv", "--without-pip", "old")
    python = Path("old/bin/python").absolute()
    call(*PIP, "--python", python, "install", "--no-compile", wheel(), *pins)
    return python


def arm_python():
    """Debian's Python for 64-bit ARM under QEMU, unpacked here and not installed."""
    qemu, home = tool("qemu-aarch64-static"), Path("arm").absolute()
    for folder in ("lists/partial", "archives/partial"):
        (home / folder).mkdir(parents=True)
    (home / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "APT::Sandbox::User": "root",
        "Dir::State::Lists": home / "lists",
        "Dir::State::status": home / "status",
        "Dir::Cache": home,
    }
    apt = [tool("apt-get"), "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    call(*apt, "update")
    call(
        *apt,
        "install",
        "--download-only",
        "--no-install-recommends",
        "python3",
        "libstdc++6",
        "libgomp1",
    )
    for package in home.glob("archives/*.deb"):
        call("dpkg", "--extract", package, home)
    (binary,) = home.glob("usr/bin/python3.[0-9][0-9]")
    version = binary.name.removeprefix("python")
    platforms = [f"--platform=manylinux_2_{glibc}_aarch64" for glibc in range(17, 37)]
    target = home / "usr/lib/python3/dist-packages"
    options = [
        "--only-binary=:all:",
        f"--python-version={version}",
        "--platform=manylinux2014_aarch64",
    ]
    call(*PIP, "install", f"--target={target}", *options, *platforms, wheel())
    python = home / "python"
    python.write_text(
        f"#!/bin/sh\nexport PYTHONHOME={home}/usr PYTHONPATH={target}\n"
        f'exec {qemu} -cpu neoverse-n1 -L {home} -0 {python} {binary} "$@"\n'
    )
    python.chmod(0o755)
    return python


def conda_python(version):
    home = Path(f"python{version}").absolute()
    packages = ["-c", "conda-forge", f"python={version}", "pip"]
    call(tool("micromamba"), "create", "-qy", "-p", home, *packages)
    return home / "bin/python"


def pip(python, *arguments):
    """Use that Python's own pip, since ours may be too old for it."""
    call(python, *PIP[1:], *arguments)


def requirements_on(**system):
    """The project's requirements where markers have these values. pip goes by this machine's."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        if not requirement.marker or requirement.marker.evaluate(system):
            requirement.marker = None
            yield str(requirement)


# Dask waits for two equal readings of the clock, which is coarse on Windows and fine under Wine.
COARSE_CLOCK = "import time\nfine = time.time\ntime.time = lambda: fine() // 2**-6 * 2**-6\n"
# Rust's wheels take random bytes from a library that Wine 8 lacks. This one forwards the call.
FORWARDER = "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"


def wine_python():
    """A Python for Windows, with the wheel and pytest. From 3.12 on, it needs more than Wine 8."""
    wine, home = tool("/usr/lib/wine/wine64"), Path("windows").absolute()
    root, packages = home / "root", home / "root/Lib/site-packages"
    conda = ["-qy", "-p", root, "--platform=win-64", "-c", "conda-forge", "python=3.11"]
    call(tool("micromamba"), "create", *conda)
    options = ["--platform=win_amd64", "--python-version=3.11", "--only-binary=:all:"]
    only_there = ["colorama", "tzdata"]
    call(*PIP, "install", f"--target={packages}", *options, wheel(), "pytest", *only_there)
    write(packages / "sitecustomize.py", COARSE_CLOCK)
    settings = (
        f"WINEPREFIX={home}/prefix WINEDEBUG=-all WINEPATH='Z:{root};Z:{root}/Library/bin' "
        "WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase=n,b' LC_ALL=C.UTF-8"
    )
    for setup in ("wineboot --init", "winecfg -v win10"):
        call("sh", "-c", f"{settings} {wine} {setup} >/dev/null 2>&1")
    library = home / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
    call(tool("x86_64-w64-mingw32-as"), "-o", "empty.o", "/dev/null")
    linked = ["--shared", "--entry=0", "-o", library, "empty.o", write("forwarder.def", FORWARDER)]
    call(tool("x86_64-w64-mingw32-ld"), *linked)
    python = write(home / "python", f'#!/bin/sh\n{settings} exec {wine} {root}/python.exe "$@"\n')
    python.chmod(0o755)
    return python
