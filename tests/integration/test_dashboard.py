"""The dashboard in headless Chromium, against real daemons.

One story runs behind TLS and a path, and again on a cluster. A long run takes the other
tests to those places too."""
import itertools
import math
import random
import re
import shutil
import struct
import urllib.parse

import pytest

from browser import Page, Site, open_chromium, wait_for
from cluster import status
from conftest import EXAMPLES, ROOT
from harness import SECOND, Daemon
from test_bad_days import Clock
from web import TEMP, api, train_all_engines, write

pytestmark = pytest.mark.heavy

HOT = TEMP + "alarms: {hot: level > 50}\n"
GATE = "gate: {sigmas: 4, recover: 5}\n"
FIRST_SCALE = ".panel:first-child .dygraph-axis-label-y"


def sites(*usual, long=()):
    return pytest.mark.parametrize("site", [*usual, *(
        pytest.param(kind, marks=pytest.mark.long) for kind in long)], indirect=True)


anywhere = sites("plain", long=["tls", "cluster"])
on_one_daemon = sites("plain", long=["tls"])


@pytest.fixture(scope="module")
def chromium():
    with open_chromium() as driver:
        yield driver


@pytest.fixture
def site(request, tmp_path):
    with Site(tmp_path, request.param) as site:
        yield site


@pytest.fixture
def page(chromium, site):
    yield Page(chromium, site)
    chromium.execute_script("location = 'about:blank'")  # which keeps the process
    wait_for(lambda: chromium.current_url == "about:blank", "the page to close")
    troubles = [entry["message"] for entry in chromium.get_log("browser")
                if entry["source"] not in ("network", "recommendation") and not any(
                    lost in entry["message"] for lost in
                    ("Failed to fetch", "network error", "abort", "token is needed",
                     "api/blocked"))]
    assert not troubles


def feed(daemon, seconds, c=lambda i: 20, stream="temp.hall"):
    times, values = [round(i * SECOND) for i in seconds], list(map(c, seconds))
    result = daemon.connect().call("ticks", stream, None, struct.pack(f"<{len(times)}q", *times),
                                   struct.pack(f"<{len(times)}d", *values))
    assert result["accepted"] == len(times)


def edit(site, name, text):
    """With no text the model is removed."""
    path = site.folder / "models" / f"{name}.yaml"
    path.write_text(text) if text else path.unlink()
    site.daemon.connect().call("reload")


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


@sites("tls", "cluster", long=["plain"])
def test_last_night_is_drawn_after_a_restart_and_the_page_goes_on_from_it(site, page):
    models = {"temp": HOT + GATE}
    with site.serve(models=models, stored=True) as daemon:
        feed(daemon, [10 * i for i in range(1800) if not 100 < i < 500],
             lambda i: 777 if i == 15000 else 60 if 9000 <= i < 12000 else 20)
    with site.serve(models=models, stored=True) as daemon:
        page.open("#/stream/temp.hall")
        page.wait_for_drawn("↑ 777.0")  # 300 ticks back, with its ring
        assert "level" in page.run("return [...ringed]") and not page.has_drawn("no ticks for")
        page.choose("Time in view", 86400)
        wait_for(lambda: 0.75 < (page.place_of("hot on") or 0) < 0.85, "the alarm within a day")
        page.choose("Time in view", "all")
        page.wait_for_drawn("no ticks for 1 h", "shift", "hot on", "hot off")
        assert 0.42 < page.place_of("hot on") < 0.55

        feed(daemon, range(18000, 20000, 10), lambda i: 888 if i == 19000 else 20)
        page.wait_for_drawn("↑ 888.0")
        write(daemon, "temp,room=hall c=1 5", status=400)
        edit(site, "temp", models["temp"].replace("> 50", "> 10"))
        page.wait_for_drawn("hot on at ")
        page.wait_for_text("h1 + span", "hot")
        page.wait_for_text(".refusals summary", "late, temp.hall")

        page.open("#/alarms?span=all")
        wait_for(lambda: page.texts("td .badge") == ["hot on", "hot off", "hot on"], "past alarms")
        page.find("tbody tr:last-child a").click()
        page.forget()
        page.wait_for_drawn("hot on")
        assert "from=1970-01-01T02%3A25" in page.driver.current_url
        assert page.driver.current_url.startswith(site.url(""))
        if site.other:
            wait_for(lambda: [each["owner"] for each in status(daemon)["partitions"]
                              if each["streams"]] == [site.other.name], "the stream's owner")


@on_one_daemon
def test_chart_moves_marks_a_reload_and_recovers_from_a_restart(site, page):
    with site.serve(models={"temp": TEMP + GATE}) as daemon:
        page.open("#/stream/temp.hall")
        tick = ticker(daemon)
        see_it_move(page, tick)
        page.wait_for_text(".key.forecast", " in ")
        assert page.texts(".panel h2") == ["levelstate", "nisaverages 1 when the model is right"]
        assert page.texts(".zone")[0] in page.texts(".facts")[0] and page.texts(".zone")[0]
        tick(70)
        page.wait_for_drawn("↑ 70.00")

        assert not page.has_drawn("reload")
        edit(site, "temp", TEMP.replace("0.25", "0.3") + GATE)
        wait_for(lambda: tick() and page.place_of("reload"), "the reload's mark among the ticks")
        page.wait_for_text(".hash", daemon.connect().call("models")[0]["hash"])
        daemon.kill()
    page.wait_for_text("#banner", "Connection lost")
    with site.serve() as daemon:
        page.wait_for_text(".notice.large", "gone The daemon has forgotten this stream")
        assert page.texts(".badge.good") == [] and "/s" not in page.texts(".facts")[0]
        tick = ticker(daemon, start=5000)
        tick()
        page.wait_for_drawn("restart")
        wait_for(lambda: not page.texts(".notice.large"), "the notice to go")
        assert not page.texts("#banner")
        see_it_move(page, tick)


@on_one_daemon
def test_batches_are_drawn_whole_with_their_alarms_and_what_is_missing(site, page):
    with site.serve(models={"temp": HOT}) as daemon:
        page.open("#/stream/temp.hall?span=all")
        feed(daemon, [0])
        wait_for(page.chart, "a chart")
        feed(daemon, range(1, 200), lambda i: 900 if i == 100 else 20)
        page.wait_for_text(FIRST_SCALE, "800")
        page.driver.refresh()
        page.wait_for_drawn("hot off")
        assert 0.42 < page.place_of("hot on") < 0.55
        feed(daemon, range(800, 810))
        page.wait_for_drawn("no ticks for 10 min")
        feed(daemon, range(810, 2610), lambda i: 9000 if i == 900 else 20)
        page.wait_for_text(FIRST_SCALE, "8000")
        assert not page.texts(".notice.muted")

        page.block("live")
        feed(daemon, range(2610, 4610))
        page.run("meddle = address => address.replace(/cursor=\\d+/, 'cursor=1')")  # as after a nap
        page.wait_for_drawn("1,500 ticks not shown")
        page.wait_for_text(".notice", "--data")
        page.choose("Time in view", "")
        wait_for(lambda: not page.texts(".notice.muted"), "a view that lacks nothing")
        page.open("#/alarms")
        page.wait_for_text(".empty", "--data")


@anywhere
def test_a_fast_stream_loses_no_spike(site, page):
    noise, spikes = random.Random(1), {6100 * k / 5000: 100 + k for k in range(1, 7)}
    with site.serve(models={"temp": TEMP + GATE}) as daemon:
        page.open("#/stream/temp.hall")
        feed(daemon, [0])
        wait_for(page.chart, "a chart")
        feed(daemon, [i / 5000 for i in range(1, 40000)],
             lambda i: spikes.get(i, noise.gauss(20, 0.3)))
        page.wait_for_drawn(*(f"↑ {value}.0" for value in spikes.values()))

        # A page that has been open for long thins what it holds.
        kept, found = page.run("""return import('./trace.js').then(({Trace, thin}) => {
            const trace = new Trace();
            for (let part = 0; part < 100; part++) {
              const t = Array.from({length: 500}, (_, i) => 500 * part + i + 1);
              trace.add({events: [], series: [{kind: 'reading', t: t.map(i => i * 1e9),
                                               value: t.map(i => i % 7001 ? Math.sin(i) : -i)}]});
            }
            const [{points}] = trace.series.values();
            return [points.length, thin(points, 1500).map(p => -p.value).filter(y => y > 1)];
        })""")
        assert kept <= 20000 and found == list(range(7001, 50000, 7001))


@anywhere
def test_a_hole_is_filled_from_the_stored_history_and_a_failed_request_is_repeated(site, page):
    with site.serve(stored=True) as daemon:
        feed(daemon, range(100))
        page.open("#/stream/temp.hall?span=86400")
        wait_for(page.chart, "a chart")
        page.block("live")
    with site.serve(stored=True) as daemon:
        feed(daemon, range(100, 40000), lambda i: 900 if i == 9000 else 20)
        page.block("history")
        page.wait_for_drawn("39,")  # ticks not shown
        page.wait_for_text(".notice", "did not load")
        page.block(None)
        page.wait_for_text(FIRST_SCALE, "800")
        page.forget()
        feed(daemon, [40000], lambda i: 21)
        page.wait_for_text(".key.reading", "21")
        assert not page.has_drawn("39,") and not page.texts(".notice.muted")


@anywhere
def test_each_channel_tells_its_own_story_and_a_stream_its_end(site, page):
    def diagonal(value):
        return f"{{diag: {[value] * 8}}}"

    def line(i):
        values = {**dict.fromkeys("abdefgh", i % 3), **{200: {"b": 900}, 500: {"c": 2}}.get(i, {})}
        return "eight " + ",".join(f"{k}={v}" for k, v in values.items()) + f" {i * SECOND}"

    eight = f"""format: 1
fields: {list("abcdefgh")}
state: {list("xyzuvwpq")}
signal: {{b1: {diagonal(0.1)}}}
samples: {{H: {diagonal(1)}, R: {diagonal(1)}}}
prior: {{mean: {[1] * 8}, cov: {diagonal(1)}}}
alarms: {{silent: 200ms}}
""" + GATE
    with site.serve(models={"eight": eight}, stored=True) as daemon:
        write(daemon, *map(line, range(600)))
        page.open("#/stream/eight.default")
        page.wait_for_drawn("↑ 900.0", "silent on at ", "no ticks since")
        page.wait_for_text(".key.reading", "c2, 1 min earlier")
        assert set(page.run("return [...ringed]")) - {"nis"} == {"y"}
        page.wait_for_text(".notice.large", "quiet No tick for")
        wait_for(lambda: not page.texts(".panel:first-child .key.forecast"), "the forecast to go")

        write(daemon, 'eight a="off"', status=400)
        page.wait_for_text(".notice.large", "refused Its ticks are being refused")
        page.wait_for_text(".refusals summary", "bad values, eight.default")

        edit(site, "eight", None)
        page.driver.refresh()
        page.wait_for_text(".notice.large", "gone Its model, eight, was removed")
        page.wait_for_text(".panel h2", "xstate")
        page.open("#/")
        page.wait_for_text(".notice", "streams 1, alarms that were on 1")
        (site.folder / "models").rename(site.folder / "moved")
        page.open("#/models")
        page.wait_for_text(".model .badge", "serving from memory")
        page.wait_for_text("#banner", "models")


@on_one_daemon
def test_a_feed_that_stops_is_quiet_by_its_own_pace(site, page):
    clock = Clock(site.folder)
    with site.serve(env=clock.env) as daemon:
        for second in 0, 100, 200:
            clock.set(second)
            feed(daemon, [second])
        clock.set(400)
        page.open("#/stream/temp.hall")
        page.wait_for_text("h1 + span", "unscored")
        clock.set(560)
        page.wait_for_text(".notice.large", "quiet No tick for 6 min")
        assert page.texts(".panels.old") and page.texts("#status") == ["Connected"]


@sites("plain")
def test_a_data_directory_of_the_first_release_is_drawn(site, page):
    old = shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", site.folder / "old")
    with Daemon(old / "models", data=old / "data", http=site.http) as site.daemon:
        stored = api(site.daemon, "history", stream="m.a")
        page.open("#/stream/m.a?span=all")
        wait_for(page.chart, "a chart")
        first = page.run("""return import('./timeline.js').then(async ({Timeline}) => {
            const timeline = new Timeline('m.a');
            await timeline.follow();
            await timeline.recall('', () => {});
            return timeline.points('reading  y', -Infinity, Infinity).map(point => point.value);
        })""")
        assert first == [y for y in stored["series"][0]["value"] if y is not None]
        assert len(first) > 10


@anywhere
def test_outputs_lead_with_their_bands_and_adapted_parameters_show(site, page):
    noise = random.Random(3)
    with site.serve(models={"trades": (EXAMPLES / "trades.yaml").read_text()}) as daemon:
        feed(daemon, range(200), lambda i: round(noise.gauss(25786, 2), 2), "trades.btc")
        last = daemon.connect().call("get", "trades.btc")
        page.open("#/stream/trades.btc")
        page.wait_for_text(".panel:first-child .key", "±")
        titles = page.texts(".panel h2")
        assert titles[:2] == ["fair_priceoutput", "volatilityoutput"]
        assert {"wanderadapted parameter", "noiseadapted parameter"} < set(titles)
        price, margin = map(float, page.texts(".key b")[0].split("±"))
        assert price == pytest.approx(last["out"]["fair_price"], abs=margin / 10)
        assert margin == pytest.approx(
            1.96 * price * last["reference"]["cov"][0][0]**0.5 / 1e4, rel=0.06)
        page.open("#/")
        page.wait_for_text("td", f"fair_price {price:.0f}"[:-1])


@sites("plain")
def test_an_angle_is_drawn_across_north_and_a_flapping_alarm_as_it_ended(site, page):
    compass = TEMP + "angles: {c: 360}\nalarms: {east: c < 180}\n"
    with site.serve(models={"compass": compass.replace("diffuse", "{mean: 0, cov: 1}")}) as daemon:
        feed(daemon, range(200), lambda i: 1 if 100 < i < 110 and i % 2 else 359.5, "compass.a")
        page.open("#/stream/compass.a")
        page.wait_for_drawn("east off, after 9 turns")
        scale = list(map(float, page.texts(FIRST_SCALE)))
        assert {0, 359} <= set(scale) and not any(5 < value < 355 for value in scale)


@anywhere
def test_past_alarms_are_paged_and_chosen_by_stream(site, page):
    with site.serve(models={"temp": TEMP + "alarms: {odd: c > 0}\n"}, stored=True) as daemon:
        feed(daemon, [-1000], lambda i: 1, "temp.rare")
        feed(daemon, range(1, 121), lambda i: i % 2)
        page.open("#/alarms?span=all")
        page.wait_for_text(".empty", "The newest 100 of 121")
        page.click("Older")
        wait_for(lambda: page.texts("td a") == ["temp.hall"] * 21 + ["temp.rare"], "the rest")
        page.find("input[type=search]").send_keys("temp.rare \n")
        wait_for(lambda: page.texts("td a") == ["temp.rare"], "one stream's")
        page.find("td a").click()
        page.wait_for_drawn("odd on")


@sites("plain")
def test_the_rate_of_a_feed_that_flushes_holds_steady(site, page):
    with site.serve():
        page.open()
        alone, cluster = page.run("""return import('./status.js?anew').then(({tickRate}) => {
            const seconds = Array.from({length: 20}, (_, i) => i);
            const nodes = i => [{rate: i % 2 ? 200 : 0}];
            return [seconds.map(i => tickRate({ticks: 200 * (i >> 1)}, 1000 * i)),
                    seconds.map(i => tickRate({cluster: {nodes: nodes(i)}}, 1000 * i))];
        })""")
        assert alone[10:] == cluster[10:] == [100] * 10


@sites("plain")
def test_any_number_of_pages_share_a_browsers_connections(site, page):
    with site.serve() as daemon:
        page.open("#/stream/temp.hall")
        # These stand for tabs, which share the six connections just so.
        page.run("""return import('./stream.js').then(({showStream}) => {
            window.others = Array.from({length: 7}, () => document.createElement('div'));
            others.forEach((view, i) => showStream(view,
                {name: `temp.${i}`, options: new URLSearchParams()}, new AbortController().signal));
        })""")
        write(daemon, *(f"temp,n={i} c=1" for i in range(7)))
        wait_for(lambda: page.run("return others.every(view => view.querySelector('.panel'))"))
        see_it_move(page, ticker(daemon))
        assert page.texts("#status") == ["Connected"]


@anywhere
def test_the_list_shows_values_and_filters(site, page):
    with site.serve(models={"oven": HOT}) as daemon:
        write(daemon, "temp,n=hotel c=21.5", "temp,n=10.0.0.7 c=3", "oven,n=a c=90", "oven,n=b c=9")
        page.open()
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


@anywhere
def test_pause_zoom_and_link(site, page):
    from selenium.webdriver import ActionChains
    with site.serve() as daemon:
        page.open("#/stream/temp.hall?span=600")
        tick = ticker(daemon)
        see_it_move(page, tick)
        page.find(".plot").click()
        see_it_move(page, tick)
        for touch, points in ("touchStart", [{"x": 600, "y": 300}]), ("touchEnd", []):
            page.driver.execute_cdp_cmd("Input.dispatchTouchEvent",
                                        {"type": touch, "touchPoints": points})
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

        page.open("#/stream/temp.hall?from=1970-01-01T00:00:01Z&to=1970-01-01T00:00:03Z")
        wait_for(lambda: any(re.fullmatch(r"\d\d:\d\d:02\.\d", label)
                             for label in page.texts(".dygraph-axis-label-x")), "tenths of seconds")
        axis = page.texts(".panel:first-child .dygraph-axis-label-x")
        assert len(axis) > 3 and sorted(set(axis)) == axis


@on_one_daemon
def test_charts_follow_the_models_engines_and_shape(site, page, filterctl):
    train_all_engines(filterctl, site.folder)
    with site.serve() as daemon:
        write(daemon, *(f"{model} c={20 + i % 3 / 4} {i * SECOND}"
                        for model in ("all", "learned", "temp") for i in range(30)))
        page.open("#/stream/all.default")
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

        page.open("#/stream/learned.default")
        page.wait_for_text(".panel h2", "cchannel")
        page.wait_for_text(".panel:first-child .key.variational", "±")

        page.open("#/stream/temp.default")
        page.wait_for_text(".panel h2", "levelstate")
        edit(site, "temp", TEMP.replace("level", "heat"))
        for _ in ("as it was open", "opened anew"):
            page.wait_for_text(".panel h2", "levelstate of an earlier model")
            assert not any("heat" in title for title in page.texts(".panel h2"))
            page.driver.refresh()
        write(daemon, f"temp c=7 {99 * SECOND}")
        page.wait_for_text(".panel h2", "heatstate")
        page.wait_for_text(".key.reference", "7.00 ± 0.98")


@anywhere
def test_names_like_html_stay_text_among_ten_thousand_streams(site, page):
    # A name cannot hold ">", but an unclosed tag would do as much harm. An error message can.
    name, markup = "temp.<img src=x onerror=alert(1) \"&amp;'#?/%", "<img src=x><b>bold</b>"
    with site.serve(models={"broken": f"{TEMP}'{markup}': 1\n"}) as daemon:
        write(daemon, *(f"temp,n=k{n} c=20" for n in range(10000)))
        daemon.connect().call("tick", name, None, [1.0])
        page.open()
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


@on_one_daemon
def test_asks_for_a_token_switches_theme_and_fits_a_phone(site, page):
    (site.folder / "tokens").write_text(f"read {'r' * 32}\nwrite {'w' * 32}\n")
    with site.serve("path-volatility", tokens=site.folder / "tokens") as daemon:
        daemon.connect(token="w" * 32).call("tick", "path-volatility.a", None, [1.0])
        page.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
            "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False})
        page.open("?theme=light#/stream/path-volatility.a")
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
        name = "path-volatility.north.boiler.1234567890"
        daemon.connect(token="w" * 32).call("tick", name, None, [1.0])
        page.open("?theme=light#/")
        page.wait_for_text("td a", name)
        assert page.run("""const number = document.createRange();
            const link = [...document.querySelectorAll('td a')].at(-1);
            number.selectNode(link.lastChild.previousSibling);
            return [`${number}`, number.getClientRects().length]""") == ["1234567890", 1]
        page.click("Sign out")
        page.wait_for_text("#login", "needs a token")
        assert page.run("return localStorage.token") is None
        page.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
