"""Other Pythons to run the package with: one for ARM, and one with the oldest libraries allowed."""

import subprocess
import sys
import tomllib
from pathlib import Path

from support import ROOT, tool

PIP = [sys.executable, "-m", "pip", "--quiet", "--quiet", "--disable-pip-version-check"]


def call(*command):
    subprocess.run(list(map(str, command)), check=True)


def wheel():
    call(*PIP, "wheel", "--no-deps", ROOT)
    return next(Path().glob("*.whl"))


def oldest_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = [requirement.replace(">=", "==") for requirement in project["dependencies"]]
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
