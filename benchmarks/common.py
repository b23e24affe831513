"""What the benchmarks share: the published scenarios, a scikit-learn loop, and timed runs."""

import ctypes
import itertools
import json
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import yaml
from llvmlite.binding import get_host_cpu_name
from sklearn.decomposition import FastICA
from threadpoolctl import threadpool_info

import simstudy.ica  # noqa: F401  Loads every BLAS, so that all are limited and listed.
from simstudy.worker.process import ENVIRONMENT
from simstudy.worker.replication import replicator

DRAWS = {
    "t(df=2)": lambda rng, size: rng.standard_t(2, size),
    "exponential": lambda rng, size: rng.standard_exponential(size),
    "lognormal": lambda rng, size: rng.lognormal(size=size),
}
GRID = {
    "source": list(DRAWS),
    "n_samples": [100, 1000, 5000, 10000],
    "n_components": [2, 5, 10, 50, 100],
}
SCENARIOS = list(itertools.product(*GRID.values()))
# Our 1e-4 on |w -+ w_old|, as scikit-learn's 1 - |cos|.
SAME_SETTINGS = {"algorithm": "deflation", "fun": "cube", "tol": 5e-9, "max_iter": 1000}


def print_machine():
    import sklearn

    blas = {
        f"{b['internal_api']} {b.get('architecture')}"
        for b in threadpool_info()
        if b["user_api"] == "blas"
    }
    print(f"{get_host_cpu_name()}; {', '.join(blas)}; scikit-learn {sklearn.__version__}")


def keep_freed_memory():
    """Give this process a runner's malloc settings, so that no loop here is at a disadvantage."""
    trim_threshold, mmap_threshold = -1, -3
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, int(ENVIRONMENT["MALLOC_TRIM_THRESHOLD_"]))
    mallopt(mmap_threshold, int(ENVIRONMENT["MALLOC_MMAP_THRESHOLD_"]))


def mixed(rng, source, n, k):
    sources = DRAWS[source](rng, (n, k))
    return sources, sources @ rng.random((k, k)).T


def sklearn_replication(rng, source, n, k, dtype=np.float64, **settings):
    """One replication as a careful user would write it. Returns c_cross and c_max."""
    sources, data = mixed(rng, source, n, k)
    peer = FastICA(min(k, n - 1), random_state=int(rng.integers(2**31)), **SAME_SETTINGS | settings)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = peer.fit_transform(data.astype(dtype, copy=False))
    return scores(sources, found)


def cubed(y):
    """scikit-learn's own `cube` calls pow, which is far slower."""
    square = y * y
    return square * y, 3 * square.mean(axis=-1)


def numpy_replication(rng, source, n, k):
    """The same algorithm as a plain loop, with the whitened data in float32."""
    sources, data = mixed(rng, source, n, k)
    data -= data.mean(axis=0)
    variances, axes = np.linalg.eigh(data.T @ data / n)
    rank = min(k, n - 1)
    z = ((axes[:, -rank:] / np.sqrt(abs(variances[-rank:]))).T @ data.T).astype(np.float32)
    found = np.zeros((rank, rank), np.float32)
    for index in range(rank):
        earlier, w, old = found[:index], rng.standard_normal(rank, np.float32), 0
        for _ in range(1000):
            w -= earlier @ w @ earlier
            w /= np.sqrt(w @ w)
            step = w - old if np.sum(w * old) > 0 else w + old
            if step @ step < 1e-8:
                break
            y = w @ z
            w, old = z @ (y * y * y) / n - 3 * w, w
        found[index] = w / np.sqrt(w @ w)
    return scores(sources, (found @ z).T)


def scores(sources, found):
    sources = (sources - sources.mean(axis=0)) / sources.std(axis=0)
    matrix = abs(sources.T @ found) / (len(found) * found.std(axis=0))
    maxima = matrix.max(axis=0)
    return (matrix.sum() - maxima.sum()) / (matrix.size - len(maxima)), maxima.mean()


def seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def our_scenario(study, index, count):
    with replicator(study.program, study.scenarios[index], [0]) as replicate:
        replicate.run(count)
        return sum(seconds(replicate.run, number) for number in range(count)) / count


def write_study(folder, study):
    path = Path(folder, "study.yaml")
    path.write_text(yaml.safe_dump(study, sort_keys=False))
    return path


def command(*arguments):
    return [sys.executable, "-m", "simstudy", *map(str, arguments)]


def timed_run(study, out, *options):
    """The wall seconds of `simstudy run`, from start to exit."""
    arguments = command("run", study, "--out", out, *options)
    return seconds(subprocess.run, arguments, check=True, capture_output=True)


def is_worker(process):
    return "--multiprocessing-fork" in process.cmdline()


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def watched_run(study, out, *options, cwd=None):
    """The wall seconds, and the peak bytes of the driver and of a worker with its children."""
    started, driver_peak, worker_peak = time.perf_counter(), 0, 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    driver = psutil.Popen(command("run", study, "--out", out, *options), cwd=cwd, **quiet)
    while driver.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            driver_peak = peak_bytes(driver)
            for worker in filter(is_worker, driver.children()):
                worker_peak = max(worker_peak, sum(map(peak_bytes, [worker, *worker.children()])))
        time.sleep(0.5)
    assert driver.returncode == 0
    return time.perf_counter() - started, driver_peak, worker_peak


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*"))


def compute_seconds(out):
    """Those that the last run spent drawing, fitting and scoring, over all its workers."""
    return json.loads(Path(out, "provenance.json").read_text())[-1]["compute_seconds"]
