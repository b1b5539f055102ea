"""The particle filter of `eval`, beside the exact and the Gaussian-sum filter."""
import json

import pytest

import test_nonlinear
from conftest import CASES

tool = test_nonlinear.tool


def nats(filterctl, name, *flags):
    folder = CASES / "nonlinear" / name
    scores = json.loads(filterctl("eval", folder / "model.yaml", folder / "test.csv", "--key",
                                  "path", "--json", *flags).stdout)
    return {row: -scores[row]["labels"]["loglik"] for row in ("reference", "particles")}


@pytest.mark.heavy
@pytest.mark.parametrize("name, behind", [("volatility", 0.02), ("price", 0.05), ("radar", 0.02),
                                          ("wells", 0.3)])
def test_the_reference_is_near_the_particle_filter(filterctl, name, behind):
    got = nats(filterctl, name, "--particles", 2000)
    assert got["reference"] - got["particles"] < behind


@pytest.mark.parametrize("name", ["growth", "lorenz"])
def test_splitting_keeps_track_where_sigma_points_alone_get_lost(filterctl, name):
    folder = CASES / "nonlinear" / name
    got = json.loads(filterctl("eval", folder / "model.yaml", folder / "test.csv", "--key", "path",
                               "--json").stdout)
    unscented = json.loads((folder / "scores.json").read_text())["unscented"]["nats"]
    assert -got["reference"]["labels"]["loglik"] < unscented / 3


@pytest.mark.parametrize("prior", [
    pytest.param({"mean": [0, 1], "cov": {"diag": [2, 1]}}, marks=pytest.mark.heavy), "diffuse"])
def test_particles_approach_the_exact_filter(tool, prior):
    scores = json.loads(tool(
        "eval", "--ticks", 200, "--particles", 2000, "--json", fields=["a", "b"], state=["x", "v"],
        signal={"a1": [[0, 1], [0, -0.3]], "b1": [[0.3, 0], [0.1, 0.5]]}, prior=prior,
        samples={"H": [[1, 0], [1, 2]], "R": [[4, 1], [1, 3]]}))
    exact, particles = (scores[row]["labels"] for row in ("reference", "particles"))
    assert particles["loglik"] == pytest.approx(exact["loglik"], abs=0.03)
    assert particles["rmse"] == pytest.approx(exact["rmse"], rel=0.02)
