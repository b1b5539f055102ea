#!/usr/bin/python3
"""Measures the variational figures of docs/accuracy.md, through filterctl's train and eval."""
import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Callable, Sequence

import numpy as np

import systems
from systems import Array

ROOT = Path(__file__).resolve().parents[3]
FILTERCTL = Path(os.environ.get("FILTERD_BUILD", ROOT / "build")) / "clients/filterctl/filterctl"
DATA = Path(os.environ.get("FILTERD_DATA", ROOT.parent / "shared" / "data"))
LORENZ = ROOT / "tests" / "cases" / "lorenz"

TRAINING_TICKS = 16384
TEST_TICKS = 8192
SKIP = 100  # ticks at the start of a test stream, in which a filter settles
PARTICLES = 4000
RISK_TEST_TICKS = 65536
TRAINING_SHARE = 0.7  # of a real recording

Flags = Sequence[object]


def filterctl(*arguments: object) -> str:
    done = subprocess.run([FILTERCTL, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def write_ticks(path: Path, t: Array, readings: Array) -> Path:
    """Readings are sequences x ticks x channels; the channels are named a, b and so on."""
    sequences, length, channels = readings.shape
    table = np.column_stack([np.repeat(np.arange(sequences), length), np.tile(t, sequences),
                             readings.reshape(-1, channels)])
    np.savetxt(path, table, "%.12g", ",", header=",".join(["run", "t", *"abc"[:channels]]),
               comments="")
    return path


def measure(folder: Path, fields: str, settings: str, seed: int, train: Flags,
            test: Flags) -> dict[str, Any]:
    """eval's comparison, with the mean nis and the CPU time of training."""
    model = folder / "model.yaml"
    model.write_text(f"format: 1\nfields: [{fields}]\nvariational: {{{settings}}}\n")
    (folder / "model.variational.safetensors").unlink(missing_ok=True)
    before = os.times()
    filterctl("train", model, *train, "--engine", "variational", "--seed", seed)
    after = os.times()
    scores = json.loads(filterctl("eval", model, *test, "--json"))
    seconds = sum(after[2:4]) - sum(before[2:4])
    nis = scores["variational"]["readings"]["nis"]
    return {**scores["held_out"], "nis": nis, "seconds": seconds}


def show(name: str, seed: int, result: dict[str, Any], particle: float | None = None) -> None:
    linear = ", ".join(f"{kind} {-result['linear'][kind]['loglik']:.3f}"
                       for kind in ("learned", "init") if kind in result["linear"])
    print(f"{name}, seed {seed}: loss {-result['loglik']:.3f}, -ELBO {-result['elbo']:.3f}, "
          f"nis a channel {result['nis']:.3f}, {result['states']} states, "
          f"{result['hidden']} hidden, {result['seconds']:.0f} CPU-s; "
          f"linear: {linear}"
          + ("" if particle is None else f"; particle filter {particle:.3f}"), flush=True)


def lorenz(folder: Path, seeds: range, posterior: str = "structured") -> None:
    for seed in seeds:
        show(f"lorenz, {posterior}", seed,
             measure(folder, "u, v, w", f"posterior: {posterior}", seed, [LORENZ / "train.csv"],
                     [LORENZ / "test.csv", "--key", "run", "--skip", SKIP]))


def recurrent(folder: Path, seeds: range) -> None:
    lorenz(folder, seeds, "recurrent")


def simulated(name: str, system: systems.System, folder: Path, seeds: range, jitter: float,
              missing: float) -> None:
    random = np.random.default_rng(1)
    files = []
    for part, ticks in ("train", TRAINING_TICKS), ("test", TEST_TICKS):
        gaps = random.uniform(1 - jitter, 1 + jitter, ticks)
        readings = system.draw(gaps, random)
        readings[random.random(readings.shape) < missing] = np.nan
        files.append(write_ticks(folder / f"{part}.csv", np.cumsum(gaps), readings[None]))
    particle = -float(np.nanmean(system.particle_logliks(gaps, readings, PARTICLES)[SKIP:]))
    fields = ", ".join("abc"[:readings.shape[1]])
    for seed in seeds:
        result = measure(folder, fields, "", seed, files[:1], [files[1], "--skip", SKIP])
        show(name, seed, result, particle)


def irregular(folder: Path, seeds: range) -> None:
    simulated("irregular lorenz", systems.LORENZ, folder, seeds, jitter=0.75, missing=0.3)


def volatility(folder: Path, seeds: range) -> None:
    simulated("volatility", systems.VOLATILITY, folder, seeds, jitter=0, missing=0)


def risk(folder: Path, seeds: range, hidden: int = 0) -> None:
    """The risk of Theorem 3.1, E[log p(Y) - ELBO(Y)] on new sequences, for the minimiser of the
    training loss. The family holds the true system, so all of that risk is excess."""
    for length in 16, 32:
        t = np.arange(length, dtype=float)
        fresh = systems.rotation_draw(RISK_TEST_TICKS // length, length, np.random.default_rng(0))
        exact = systems.rotation_loglik(fresh)
        test = [write_ticks(folder / "test.csv", t, fresh), "--key", "run"]
        settings = f"states: 2, hidden: {hidden}, holdout: 0, window: {length}, steps: 4000"
        for n in 32, 128, 512:
            excess = []
            for seed in seeds:
                drawn = systems.rotation_draw(n, length, np.random.default_rng([seed, n, length]))
                train = [write_ticks(folder / "train.csv", t, drawn), "--key", "run"]
                excess.append(exact - measure(folder, "a, b", settings, seed, train, test)["elbo"])
            mean, error = np.mean(excess), np.std(excess) / np.sqrt(max(len(excess) - 1, 1))
            print(f"risk, {hidden} hidden, length {length}, n {n}: {mean:.5f} +- {error:.5f} "
                  f"a tick; times n and length {mean * n * length:.1f}", flush=True)


def network_risk(folder: Path, seeds: range) -> None:
    risk(folder, seeds, hidden=8)


def real(folder: Path, seeds: range) -> None:
    pump = ("Accelerometer1RMS, Accelerometer2RMS, Current, Pressure, Temperature, Thermocouple, "
            "Voltage, flow")
    recordings: list[tuple[str, str, Flags]] = [
        ("skab_valve.csv", pump, ["--map", "flow=Volume Flow RateRMS"]),
        ("machine_temperature_system_failure.csv", "value", [])]
    for name, fields, flags in recordings:
        if not (DATA / name).exists():
            print(f"{name}: skipped, since it is not in {DATA}; set FILTERD_DATA")
            continue
        header, *rows = (DATA / name).read_text().splitlines(keepends=True)
        split = int(TRAINING_SHARE * len(rows))
        train, test = folder / "train.csv", folder / "test.csv"
        train.write_text("".join([header, *rows[:split]]))
        test.write_text("".join([header, *rows[split - SKIP:]]))
        for seed in seeds:
            show(name, seed,
                 measure(folder, fields, "", seed, [train, *flags], [test, *flags, "--skip", SKIP]))


def main() -> None:
    parts: dict[str, Callable[[Path, range], None]] = {
        "lorenz": lorenz, "recurrent": recurrent, "irregular": irregular, "volatility": volatility,
        "risk": risk, "network_risk": network_risk, "real": real}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; or all")
    parser.add_argument("--seeds", type=int, default=5, help="run seeds 1 to this (default 5)")
    arguments = parser.parse_args()
    for name in set(arguments.parts) - set(parts):
        parser.error(f"there is no part {name}")
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), range(1, arguments.seeds + 1))


if __name__ == "__main__":
    main()
