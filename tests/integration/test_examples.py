"""The example models mean what their comments say."""
import csv
import io

import numpy as np
import pytest

from conftest import EXAMPLES


def run_columns(filterctl, model, text, *names):
    rows = csv.DictReader(io.StringIO(filterctl("run", model, "-", "--format", "csv",
                                                stdin=text).stdout))
    return np.array([[float(row[name] or "nan") for name in names] for row in rows]).T


def test_hedge_keeps_a_dislocation_in_its_spread(filterctl):
    """After three hours; sooner, the ratio is still unsure, and rightly takes a part."""
    second = 20 + np.cumsum(np.random.default_rng(1).normal(0, 0.01, 2000))
    first = 3.5 * second + np.where(np.arange(2000) >= 1980, 0.6, 0)
    text = "t,first,second\n" + "".join(
        f"{5 * i},,{b:.2f}\n{5 * i + 1},{a:.2f},\n" for i, (a, b) in enumerate(zip(first, second)))
    ratio, spread, broken = run_columns(filterctl, EXAMPLES / "hedge.yaml", text, "ratio",
                                        "out_spread", "alarm_broken")
    assert ratio[3900] == pytest.approx(3.5, abs=0.002)
    assert spread[-1] == pytest.approx(0.6, abs=0.06)
    assert broken[-1] and not broken[:3960].any()


def test_hedge_takes_its_ratio_from_two_real_stocks(filterctl, real_data):
    aig, bac = ((real_data / f"{name}_trades.csv").read_text().splitlines()[1:]
                for name in ("aig", "bac"))
    rows = [f"{row}," for row in aig if row < bac[-1]] + [row.replace(",", ",,") for row in bac]
    text = "\n".join(["t,first,second", *sorted(rows, key=lambda row: row.split(",")[0])])
    ratio, spread = run_columns(filterctl, EXAMPLES / "hedge.yaml", text, "ratio", "out_spread")
    assert ratio[100:] == pytest.approx(48.87 / 13.88, abs=0.02)
    # The prices drift some 40 cents apart in these minutes, and much of that must show.
    assert np.ptp(spread[100:]) > 0.25
