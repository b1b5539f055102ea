"""The dashboard in headless Chromium, against a real daemon."""
import itertools
import math
import os
import urllib.parse

import pytest

from harness import SECOND, wait_for
from web import TEMP, free_port, program, train_all_engines, url, web_daemon, write

pytestmark = pytest.mark.heavy

# Charts are canvases, so the words and rings drawn on them are noted as they are drawn.
SPY = """
window.drawn = new Set();
const canvas = CanvasRenderingContext2D.prototype, {fillText, arc} = canvas;
canvas.fillText = function(text, ...rest) { drawn.add(text); fillText.call(this, text, ...rest); };
canvas.arc = function(...args) { if (args[2] === 4) drawn.add('ring'); arc.apply(this, args); };
"""


def open_chromium():
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in ("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync",
                 "disable-background-networking", "disable-component-update",
                 "window-size=1280,900", *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.chrome.service.Service(program("chromedriver"))
    return webdriver.Chrome(service=service, options=options)


class Page:
    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script

    def open(self, daemon, fragment=""):
        self.driver.get(url(daemon, "/" + fragment))

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, label):
        self.driver.find_element("xpath", f"//button[.='{label}']").click()

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])]"
                        ".filter(e => e.checkVisibility()).map(e => e.textContent)", selector)

    def wait_for_text(self, selector, text):
        wait_for(lambda: any(text in found for found in self.texts(selector)), f"'{text}'")

    def chart(self):
        return self.run("return document.querySelector('.plot canvas')?.toDataURL()")

    def has_drawn(self, word):
        return self.run("return drawn.has(arguments[0])", word)


@pytest.fixture(scope="module")
def chromium():
    with open_chromium() as driver:
        driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": SPY})
        yield driver


@pytest.fixture
def page(chromium):
    yield Page(chromium)
    chromium.get("about:blank")
    troubles = [entry["message"] for entry in chromium.get_log("browser")
                if entry["source"] not in ("network", "recommendation") and not any(
                    lost in entry["message"] for lost in
                    ("Failed to fetch", "network error", "abort", "token is needed"))]
    assert not troubles


def ticker(daemon, start=0):
    """Each call sends the next tick, and is true."""
    times = itertools.count(start)

    def tick(c=None):
        i = next(times)
        write(daemon, f"temp,room=hall c={c or 20 + math.sin(i / 9) / 2} {i * SECOND}")
        return True
    return tick


def see_it_move(page, tick):
    before = wait_for(lambda: tick() and page.chart(), "a chart")
    wait_for(lambda: tick() and page.chart() != before, "the chart to move")


def test_chart_moves_marks_a_reload_and_recovers_from_a_restart(tmp_path, page):
    address, gated = f"127.0.0.1:{free_port()}", TEMP + "gate: {sigmas: 4, recover: 5}\n"
    with web_daemon(tmp_path, models={"temp": gated}, http=address) as daemon:
        page.open(daemon, "#/stream/temp.hall")
        tick = ticker(daemon)
        see_it_move(page, tick)
        assert page.texts(".panel h2")[0] == "levelstate"
        page.wait_for_text(".key", "forecast")
        tick(70)
        wait_for(lambda: page.has_drawn("ring"), "the outlier")

        assert not page.has_drawn("reload")
        (tmp_path / "models" / "temp.yaml").write_text(gated.replace("0.25", "0.3"))
        wait_for(lambda: tick() and page.has_drawn("reload"), "the reload's mark")
        page.wait_for_text(".hash", daemon.connect().call("models")[0]["hash"])
        daemon.kill()
    page.wait_for_text("#banner", "Connection lost")
    with web_daemon(tmp_path, http=address) as daemon:
        tick = ticker(daemon, start=5000)
        wait_for(lambda: tick() and (page.has_drawn("restart") or page.has_drawn("gap")), "a mark")
        page.wait_for_text("#status", "Live")
        assert not page.texts("#banner")
        see_it_move(page, tick)


def test_a_batch_of_ticks_is_drawn_whole(tmp_path, page):
    with web_daemon(tmp_path) as daemon:
        page.open(daemon, "#/stream/temp.hall")
        see_it_move(page, ticker(daemon))
        write(daemon, *(f"temp,room=hall c={900 if i == 5 else 20} {(5000 + i) * SECOND}"
                        for i in range(11)))
        page.wait_for_text(".panel:first-child .dygraph-axis-label-y", "800")


def test_pause_zoom_and_link(tmp_path, page):
    from selenium.webdriver import ActionChains
    with web_daemon(tmp_path) as daemon:
        page.open(daemon, "#/stream/temp.hall?span=600")
        tick = ticker(daemon)
        see_it_move(page, tick)
        page.click("Pause")
        page.run("return new Promise(done => setTimeout(done, 250))")  # a last frame may be due
        still = page.chart()
        tick()
        page.wait_for_text(".facts", f"tick {daemon.connect().call('get', 'temp.hall')['seq']}")
        assert page.chart() == still
        page.click("Resume")
        wait_for(lambda: page.chart() != still, "what came meanwhile")

        axis = page.texts(".dygraph-axis-label-x")
        ActionChains(page.driver).move_to_element(page.find(".plot")).click_and_hold() \
            .move_by_offset(60, 0).move_by_offset(60, 0).release().perform()
        wait_for(lambda: page.texts(".dygraph-axis-label-x") != axis, "the zoom")
        assert "Resume" in page.texts("button")
        page.find("option[value='60']").click()
        assert page.driver.current_url.endswith("#/stream/temp.hall?span=60")


def test_charts_follow_the_models_engines_and_shape(tmp_path, page, filterctl):
    train_all_engines(filterctl, tmp_path)
    with web_daemon(tmp_path) as daemon:
        write(daemon, *(f"{model} c={20 + i % 3 / 4} {i * SECOND}"
                        for model in ("all", "learned", "temp") for i in range(30)))
        page.open(daemon, "#/stream/all.default")
        last = daemon.connect().call("get", "all.default")
        page.wait_for_text(".key.forecast", "±")
        assert page.texts(".panel h2 small") == [
            "state", "averages 1 when the model is right", "distance between the engines",
            "learned state"]
        for engine in ("reference", "filterformer", "variational"):
            law = last[engine].get("denoised", last[engine])
            mean, margin = map(float, page.texts(f".key.{engine} b")[0].split("±"))
            assert margin == pytest.approx(1.96 * law["cov"][0][0]**0.5, rel=0.06)
            assert mean == pytest.approx(law["mean"][0], abs=margin / 10)

        page.open(daemon, "#/stream/learned.default")
        page.wait_for_text(".panel h2", "cchannel")
        page.wait_for_text(".panel:first-child .key.variational", "±")

        page.open(daemon, "#/stream/temp.default")
        page.wait_for_text(".panel h2", "levelstate")
        (tmp_path / "models" / "temp.yaml").write_text(TEMP.replace("level", "heat"))
        daemon.connect().call("reload")
        write(daemon, f"temp c=7 {99 * SECOND}")
        page.wait_for_text(".panel h2", "heatstate")
        page.wait_for_text(".key.reference", "7.00 ± 0.98")


def test_names_like_html_stay_text_among_ten_thousand_streams(tmp_path, page):
    # A name cannot hold ">", but an unclosed tag would do as much harm. An error message can.
    name, markup = "temp.<img src=x onerror=alert(1) \"&amp;'#?/%", "<img src=x><b>bold</b>"
    with web_daemon(tmp_path, models={"broken": f"{TEMP}'{markup}': 1\n"}) as daemon:
        write(daemon, *(f"temp,n=k{n} c=20" for n in range(10000)))
        daemon.connect().call("tick", name, None, [1.0])
        page.open(daemon)
        page.wait_for_text(".position", "1–50 of 10,001")
        page.click("Next")
        page.wait_for_text("td", "temp.k98")
        page.find("input[type=search]").send_keys("<IMG")
        wait_for(lambda: page.texts("td a") == [name], "the search")
        page.find("td a").click()
        wait_for(page.chart, "its chart")
        assert page.texts("h1") == [name]
        assert urllib.parse.unquote(page.driver.current_url).endswith(name)
        assert not page.run("return document.querySelector('main img')")
        page.find("#nav-models").click()
        page.wait_for_text(".model pre", markup)
        assert page.texts("#broken") == ["1"]


def test_asks_for_a_token_switches_theme_and_fits_a_phone(tmp_path, page):
    (tmp_path / "tokens").write_text(f"read {'r' * 32}\nwrite {'w' * 32}\n")
    with web_daemon(tmp_path, "path-volatility", tokens=tmp_path / "tokens") as daemon:
        daemon.connect(token="w" * 32).call("tick", "path-volatility.a", None, [1.0])
        page.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
            "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False})
        page.open(daemon, "?theme=light#/stream/path-volatility.a")
        page.wait_for_text("#login", "needs a token")
        page.find("#token").send_keys("r" * 32 + "\n")
        light = wait_for(page.chart, "a chart")
        assert page.texts(".panel h2")[:2] == ["ychannel", "driftstate"]
        page.find("#theme").click()
        wait_for(lambda: page.chart() != light, "dark charts")
        assert page.run("const {scrollWidth, clientWidth} = document.documentElement;"
                        "return scrollWidth <= clientWidth")
        page.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
