"""The example models mean what their comments say."""
import csv
import io
import json
import os
import re
import subprocess

import numpy as np
import pytest

from conftest import EXAMPLES, FILTERCTL, ROOT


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


def test_the_guide_leads_from_trades_to_a_fair_price(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    guide = (ROOT / "docs" / "trades.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", guide, re.S))
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True,
                   env={**os.environ, "PATH": f"{FILTERCTL.parent}:{os.environ['PATH']}"})
    day, fair = (list(csv.DictReader((tmp_path / name).read_text().splitlines()))[500:]
                 for name in ("day.csv", "fair.csv"))

    def column(rows, name):
        return np.array([float(row[name]) for row in rows])
    truth, price = column(day, "fair"), column(day, "price")
    error = 1e4 * np.log(column(fair, "out_fair_price")) - truth
    assert error.std() < 0.9 * (1e4 * np.log(price) - truth).std()
    assert np.mean(abs(error) < 2 * column(fair, "fair_sd")) > 0.85
    assert not any("stale" in row["flags"] for row in fair)
    assert {"out_volatility", "nis", "out_wander", "out_noise"} < set(fair[0])


def test_trades_beats_garch_on_real_ticks_without_fitting(filterctl, real_data, tmp_path):
    """On each file's last 30%. GARCH(1,1) was fitted to the rest, in basis points."""
    quotes = list(csv.reader((real_data / "eurusd_quotes.csv").read_text().splitlines()))[1:]
    mids = "timestamp,price\n" + "".join(
        f"{t},{(float(bid) + float(ask)) / 2:.6f}\n" for t, bid, ask in quotes)
    model, leads = tmp_path / "trades.yaml", []
    for name, tick, garch in [("aig", 0.01, -1.52), ("bac", 0.01, -2.16), ("btc", 0.01, -0.54),
                              ("eurusd", 5e-6, 0.88)]:
        model.write_text((EXAMPLES / "trades.yaml").read_text().replace("tick: 0.01",
                                                                        f"tick: {tick}"))
        text = mids if name == "eurusd" else (real_data / f"{name}_trades.csv").read_text()
        out = [json.loads(line) for line in filterctl("run", model, "-", stdin=text)
               .stdout.splitlines()]
        out = out[int(0.7 * len(out)):]
        t, y = np.array([(e["t"] / 1e9, e["y"][0]) for e in out]).T
        loglik, nis, innovation = (np.ravel([e["reference"][part] for e in out])
                                   for part in ("loglik", "nis", "innovation"))
        moves = np.diff(y[np.searchsorted(t, np.arange(t[0], t[-1], 10), "right") - 1])
        leads.append(loglik.mean() - garch)
        assert np.mean(innovation[1:]**2) <= 1.02**2 * np.mean(np.diff(y)**2)
        assert np.mean(nis > 10.83) <= 0.015
        volatility = np.median([e["out"]["volatility"] for e in out])
        assert 0.5 < volatility / np.sqrt(np.mean(moves**2) / 10) < 2
    assert min(leads) > -0.06 and np.mean(leads) > 0
