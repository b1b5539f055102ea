"""`filterctl run` against answers from elsewhere: 100-digit arithmetic and published results."""
import csv
import json
import re

import numpy as np
import pytest

from conftest import CASES, EXAMPLES

NAMES = sorted(path.parent.name for path in CASES.glob("*/expected.jsonl"))


def estimates(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def total_loglik(rows):
    return sum(row["reference"]["loglik"] or 0 for row in rows)


def assert_close(got, expected, tolerance):
    """Means and covariances in units of the expected deviations; nil only where nil is right."""
    mean, cov = (np.array(expected[part], dtype=float) for part in ("mean", "cov"))
    sd = np.sqrt(np.diag(cov))
    for part, right, scale in (("mean", mean, sd), ("cov", cov, np.outer(sd, sd))):
        value = np.array(got[part], dtype=float)
        assert np.array_equal(np.isnan(value), np.isnan(right))
        assert not np.any(np.abs(value - right) > tolerance * scale)
    for part in ("nis", "loglik"):
        if expected[part] is None:
            assert got[part] is None
        else:
            assert abs(got[part] - expected[part]) <= 10 * tolerance * (1 + abs(expected[part]))


@pytest.mark.parametrize("name", NAMES)
def test_case(filterctl, name):
    folder = CASES / name
    stated = re.search(r"tolerance: (\S+)", (folder / "model.yaml").read_text())
    done = filterctl("run", folder / "model.yaml", folder / "ticks.csv")
    expected = [json.loads(line) for line in (folder / "expected.jsonl").read_text().splitlines()]
    rows = estimates(done)
    assert done.stderr == ""
    assert [row["t"] for row in rows] == [line["t"] for line in expected]
    assert [row["seq"] for row in rows] == list(range(1, len(rows) + 1))
    for row, line in zip(rows, expected):
        assert ("diffuse" in row["flags"]) == line.get("diffuse", False)
        if "mean" in line:
            assert_close(row["reference"], line, float(stated[1]) if stated else 1e-7)
        else:
            assert None in row["reference"]["mean"]


def test_nile_at_durbin_and_koopmans_estimates(filterctl, tmp_path):
    model = tmp_path / "nile.yaml"
    text = (EXAMPLES / "nile.yaml").read_text()
    model.write_text(text.replace("5000", "15099", 1).replace("5000", "1469.1", 1))
    rows = estimates(filterctl("run", model, EXAMPLES / "data" / "nile.csv"))
    assert total_loglik(rows) == pytest.approx(-632.545625, abs=1e-6)
    assert rows[-1]["reference"]["mean"][0] == pytest.approx(798.370293, abs=1e-6)
    assert rows[-1]["reference"]["cov"][0][0] == pytest.approx(4032.157942, abs=1e-6)


def test_oil_panel_matches_nfcp(filterctl, real_data):
    rows = estimates(filterctl("run", EXAMPLES / "oil.yaml", real_data / "oil_futures.csv"))
    assert total_loglik(rows) == pytest.approx(4018.632, abs=0.005)


def kfas(filterctl, real_data, *flags):
    """Our estimates, and a function that gives KFAS's columns."""
    folder = real_data / "kfas"
    with open(folder / "walk_results.csv") as file:
        table = list(csv.DictReader(file))
    rows = estimates(filterctl("run", folder / "walk.yaml", folder / "walk.csv", *flags))
    return rows, lambda *names: np.array([[float(row[name]) for name in names] for row in table])


def test_filter_matches_kfas(filterctl, real_data):
    rows, columns = kfas(filterctl, real_data)
    assert total_loglik(rows) == pytest.approx(-205310.9767, abs=1e-4)
    means = [row["reference"]["mean"] for row in rows]
    np.testing.assert_allclose(means, columns("a1", "a2", "a3"), atol=1e-7)


def test_smoother_matches_kfas(filterctl, real_data):
    rows, columns = kfas(filterctl, real_data, "--smooth")
    means = [row["reference"]["mean"] for row in rows]
    determinants = [[np.linalg.det(row["reference"]["cov"])] for row in rows]
    np.testing.assert_allclose(means, columns("alphahat1", "alphahat2", "alphahat3"), atol=1e-7)
    np.testing.assert_allclose(determinants, columns("detV"), rtol=1e-6)
