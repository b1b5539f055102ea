"""The dashboard in headless Chromium, against a real daemon."""
import contextlib
import http.server
import itertools
import math
import os
import ssl
import threading
import urllib.parse

import pytest

from certificates import make_certificate
from cluster import Cluster, require_nats, wait_for_owners
from harness import SECOND, wait_for
from web import TEMP, api, free_port, program, send, train_all_engines, url, web_daemon, write

pytestmark = pytest.mark.heavy

# Charts are canvases, so the words and rings drawn on them are noted as they are drawn.
SPY = """
window.drawn = new Set(); window.ringed = new Set(); window.places = {};
const canvas = CanvasRenderingContext2D.prototype, {fillText, arc} = canvas;
canvas.fillText = function(text, x, y) {
  drawn.add(text);
  places[text] = x / this.canvas.clientWidth;
  fillText.call(this, text, x, y);
};
canvas.arc = function(...args) {
  if (args[2] === 4) ringed.add(this.canvas.closest('.panel').querySelector('h2').firstChild.data);
  arc.apply(this, args);
};
"""


def open_chromium():
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in ("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync",
                 "disable-background-networking", "disable-component-update",
                 "window-size=1280,900", *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    options.accept_insecure_certs = True  # the proxy of one test signs its own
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

    def wait_for_drawn(self, word):
        wait_for(lambda: self.has_drawn(word), f"'{word}' on a chart")

    def choose(self, label, value):
        self.find(f"select[aria-label={label}] option[value='{value}']").click()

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
        page.wait_for_drawn("↑ 70.00")

        assert not page.has_drawn("reload")
        (tmp_path / "models" / "temp.yaml").write_text(gated.replace("0.25", "0.3"))
        wait_for(lambda: tick() and page.has_drawn("reload"), "the reload's mark")
        page.wait_for_text(".hash", daemon.connect().call("models")[0]["hash"])
        daemon.kill()
    page.wait_for_text("#banner", "Connection lost")
    with web_daemon(tmp_path, http=address) as daemon:
        page.wait_for_text(".notice.large", "gone The daemon has forgotten this stream")
        assert page.texts(".badge.good") == []
        tick = ticker(daemon, start=5000)
        tick()
        page.wait_for_drawn("restart")
        wait_for(lambda: not page.texts(".notice.large"), "the notice to go")
        assert not page.texts("#banner")
        see_it_move(page, tick)


def test_a_batch_is_drawn_whole_with_its_alarm_and_what_is_missing(tmp_path, page):
    def feed(seconds, c=lambda i: 20):
        write(daemon, *(f"temp,room=hall c={c(i)} {i * SECOND}" for i in seconds))

    with web_daemon(tmp_path, models={"temp": TEMP + "alarms: {hot: level > 50}\n"}) as daemon:
        page.open(daemon, "#/stream/temp.hall?span=all")
        feed([0])
        wait_for(page.chart, "a chart")
        feed(range(1, 200), lambda i: 900 if i == 100 else 20)
        page.wait_for_text(".panel:first-child .dygraph-axis-label-y", "800")
        turns = {e["t"] // SECOND: e["turned"]
                 for e in api(daemon, "recent", stream="temp.hall") if "turned" in e}
        assert list(turns.values()) == [{"hot": True}, {"hot": False}] and min(turns) == 100
        page.driver.refresh()
        page.wait_for_drawn("hot off")
        assert 0.45 < page.run("return places['hot on']") < 0.55
        feed(range(800, 810))
        page.wait_for_drawn("no ticks for 10 min")
        feed(range(810, 2610))
        wait_for(lambda: page.run("return [...drawn].some(text => /ticks not shown/.test(text))"))
        page.wait_for_text(".notice", "--data")


def test_the_stored_past_is_drawn_after_a_restart_and_an_alarm_links_to_it(tmp_path, page):
    options = {"models": {"temp": TEMP + "alarms: {hot: level > 50}\n"}, "data": tmp_path / "data"}
    with web_daemon(tmp_path, **options) as daemon:
        write(daemon, *(f"temp c={900 if i == 900 else 20} {i * 10 * SECOND}"
                        for i in range(1800) if not 100 < i < 500))
    with web_daemon(tmp_path, **options) as daemon:
        page.open(daemon, "#/stream/temp.default?span=all")
        page.wait_for_drawn("no ticks for 1 h")
        page.wait_for_text(".panel:first-child .dygraph-axis-label-y", "800")
        assert 0.4 < page.run("return places['hot on']") < 0.55
        page.open(daemon, "#/alarms?span=all")
        wait_for(lambda: page.texts("td .badge") == ["hot off", "hot on"], "the past alarms")
        page.find("tr:last-child a").click()
        page.wait_for_text(".panel:first-child .dygraph-axis-label-y", "800")
        assert "from=1970-01-01T02%3A25" in page.driver.current_url


def test_thinning_keeps_every_spike(tmp_path, page):
    with web_daemon(tmp_path) as daemon:
        page.open(daemon)
        kept, spikes = page.run("""return import('./history.js').then(({History}) => {
            const history = new History();
            for (let i = 1; i <= 50000; i++) history.add(
                {seq: i, t: i * 1e9, flags: [], y: [i % 7001 ? Math.sin(i) : -i]});
            const points = history.between(0, 1e9, 1500);
            return [points.length, points.map(p => -p.y[0]).filter(y => y > 1)];
        })""")
        assert kept <= 1500 and spikes == list(range(7001, 50000, 7001))


def test_each_channel_tells_its_own_story_and_a_stream_its_end(tmp_path, page):
    three = """format: 1
fields: [a, b, c]
state: [x, y, z]
signal: {b1: {diag: [0.1, 0.1, 0.1]}}
samples: {H: {diag: [1, 1, 1]}, R: {diag: [1, 1, 1]}}
prior: diffuse
gate: {sigmas: 4, recover: 5}
alarms: {silent: 200ms}
"""
    with web_daemon(tmp_path, models={"three": three}) as daemon:
        write(daemon, *(f"three a={i % 3},b={900 if i == 60 else i % 3}{',c=7' * (i == 0)} "
                        f"{i * SECOND}" for i in range(100)))
        page.open(daemon, "#/stream/three.default")
        page.wait_for_drawn("↑ 900.0")
        page.wait_for_text(".key.reading", "7, 99 ticks ago")
        assert set(page.run("return [...ringed]")) - {"nis"} == {"y"}
        page.wait_for_text(".notice.large", "quiet No tick for")

        write(daemon, 'three a="off"', status=400)
        page.wait_for_text(".notice.large", "refused Its ticks are being refused")
        page.wait_for_text(".refusals summary", "bad values, three.default")

        (tmp_path / "models" / "three.yaml").unlink()
        daemon.connect().call("reload")
        page.wait_for_text(".notice.large", "gone Its model, three, was removed")
        page.open(daemon, "#/")
        page.wait_for_text(".notice", "streams 1, alarms that were on 1")
        (tmp_path / "models").rename(tmp_path / "moved")
        page.open(daemon, "#/models")
        page.wait_for_text(".model .badge", "serving from memory")
        page.wait_for_text("#banner", "models")


def test_the_list_shows_values_and_filters(tmp_path, page):
    with web_daemon(tmp_path, models={"oven": TEMP + "alarms: {hot: level > 50}\n"}) as daemon:
        write(daemon, "temp,n=hotel c=21.5", "temp,n=10.0.0.7 c=3", "oven,n=a c=90", "oven,n=b c=9")
        page.open(daemon)
        page.wait_for_text("td", "level 21.500")
        page.wait_for_text("td a", "temp.10.0.0.7")
        page.wait_for_text("select", "hot")
        page.choose("Model", "oven")
        wait_for(lambda: page.texts("td a") == ["oven.a", "oven.b"], "one model's streams")
        page.choose("Alarm", "hot")
        wait_for(lambda: page.texts("td a") == ["oven.a"], "the hot one")
        page.choose("Health", "trouble")
        page.wait_for_text(".empty", "No stream matches")
        assert page.driver.current_url.endswith("#/?model=oven&health=trouble&alarm=hot")


def test_pause_zoom_and_link(tmp_path, page):
    from selenium.webdriver import ActionChains
    with web_daemon(tmp_path) as daemon:
        page.open(daemon, "#/stream/temp.hall?span=600")
        tick = ticker(daemon)
        see_it_move(page, tick)
        page.find(".plot").click()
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
        link, paused = page.driver.current_url, page.texts(".notice")
        assert "&from=19" in link and paused[0].startswith("Paused")
        page.driver.refresh()
        page.wait_for_text(".notice", paused[0])
        assert page.driver.current_url == link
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
        for _ in ("as it was open", "opened anew"):
            page.wait_for_text(".empty", "No estimate to show")
            assert not page.texts(".panel")
            page.driver.refresh()
        write(daemon, f"temp c=7 {99 * SECOND}")
        page.wait_for_text(".panel h2", "heatstate")
        page.wait_for_text(".key.reference", "7.00 ± 0.98")


@contextlib.contextmanager
def tls_proxy(daemon, folder, prefix):
    """Gives the address under which it serves the daemon's pages."""
    class Forward(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix + "/"):
                return self.send_error(404)
            with contextlib.suppress(OSError), send(daemon, self.path[len(prefix):]) as reply:
                self.send_response_only(reply.status)
                self.send_header("Content-Type", reply.headers["Content-Type"])
                self.end_headers()
                self.wfile.write(reply.read())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*make_certificate(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forward) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}{prefix}/"
        finally:
            proxy.shutdown()


def test_a_cluster_behind_tls_and_a_path(tmp_path, page):
    require_nats()
    with Cluster(tmp_path, http="127.0.0.1:0") as cluster:
        first = cluster.add({"temp": TEMP + "alarms: {hot: level > 50}\n"})
        second = cluster.add()
        wait_for_owners(second, first)
        first.client.call("tick", "temp.hall", 0, [20.0])
        with tls_proxy(second, tmp_path, "/plant/filterd") as address:
            page.driver.get(address + "#/stream/temp.hall")
            wait_for(page.chart, "a chart")
            for i in range(1, 20):
                first.client.call("tick", "temp.hall", i * SECOND, [900.0 if i == 9 else 20.0])
            page.wait_for_drawn("hot on")
            write(second, "temp,room=hall c=1 5", status=400)
            page.wait_for_text(".refusals summary", "late, temp.hall")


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
        page.run("localStorage.token = 'r\u2019r'")
        page.find("#token").send_keys("r\u2019r\n")
        page.wait_for_text("#login-error", "outside ASCII")
        rpc = daemon.connect(token="r" * 32)
        failures = rpc.call("stats")["auth_failures"]
        page.run("return import('./api.js').then(({api}) => api('stats').catch(() => null))")
        assert rpc.call("stats")["auth_failures"] == failures
        page.run("token.value = arguments[0]", f"\u201c{'r' * 16}\u200b{'r' * 16}\u201d ")
        page.click("Connect")
        light = wait_for(page.chart, "a chart")
        assert page.texts(".panel h2")[:2] == ["ychannel", "driftstate"]
        page.find("#theme").click()
        wait_for(lambda: page.chart() != light, "dark charts")
        assert page.run("const {scrollWidth, clientWidth} = document.documentElement;"
                        "return scrollWidth <= clientWidth")
        page.click("Sign out")
        page.wait_for_text("#login", "needs a token")
        assert page.run("return localStorage.token") is None
        page.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
