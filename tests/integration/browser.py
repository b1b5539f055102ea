"""Headless Chromium, and the places from which it can be served the dashboard."""
import contextlib
import http.client
import http.server
import os
import ssl
import threading
import time

import pytest

import harness
from certificates import make_certificate
from cluster import Cluster, owners, require_nats, wait_for_owners
from harness import free_port
from web import TEMP, program, send, url, web_daemon

HALLS_PARTITION = 0  # of two

# Charts are canvases, so the words and rings drawn on them are noted as they are drawn. `meddle`
# sees the address of each request, and may change it or throw.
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
window.meddle = address => address;
const realFetch = fetch;
window.fetch = async (address, options) => realFetch(meddle(address), options);
"""


def wait_for(condition, what="a condition"):
    """Each look costs the browser some milliseconds, and it draws ten frames a second at most."""
    return harness.wait_for(lambda: condition() or time.sleep(0.1), what)


def open_chromium():
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in ("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync",
                 "disable-background-networking", "disable-component-update",
                 "window-size=1280,900", *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    # Starting a process for every page would take a third of the tests' time.
    options.add_argument("--process-per-site")
    options.add_argument("--disable-features=BackForwardCache,RenderDocument,"
                         "SpareRendererForSitePerProcess,ProactivelySwapBrowsingInstance")
    options.accept_insecure_certs = True  # the proxy signs its own
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.chrome.service.Service(program("chromedriver"))
    driver = webdriver.Chrome(service=service, options=options)
    driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": SPY})
    return driver


class Site(contextlib.ExitStack):
    """Where the page comes from. Its daemons follow one another at one address.

    `plain` is a lone daemon, and `tls` the same behind a proxy with a path. In a `cluster`, another
    daemon runs `temp.hall`, and outlives them."""

    def __init__(self, folder, kind):
        super().__init__()
        self.folder, self.kind, self.daemon, self.other = folder, kind, None, None
        self.http = f"127.0.0.1:{free_port()}"
        self.address = self.start_proxy("/plant/filterd") if kind == "tls" else None

    @contextlib.contextmanager
    def serve(self, *cases, models=None, stored=False, **options):
        options.update({"data": self.folder / "data"} if stored else {})
        if self.kind == "cluster":
            self.other = self.other or self.start_cluster(models, options.get("data"))
            options.update(self.cluster.options, node="page")
        while True:
            with web_daemon(self.folder, *cases, models=models, http=self.http,
                            **options) as self.daemon:
                if not self.other or self.other_runs_the_stream():
                    yield self.daemon
                    return

    def start_cluster(self, models, data):
        require_nats()
        self.cluster = self.enter_context(Cluster(self.folder, partitions=2))
        return self.cluster.add({"temp": TEMP, **(models or {})}, data=data)

    def other_runs_the_stream(self):
        """Owners are drawn anew whenever a daemon starts."""
        self.daemon.name, self.daemon.client = "page", self.daemon.connect()
        wait_for_owners(self.daemon, self.other)
        return owners(self.daemon)[HALLS_PARTITION] == self.other.name

    def start_proxy(self, prefix):
        site = self

        class Forward(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                if not self.path.startswith(prefix + "/"):
                    return self.send_error(404)
                token = {name: text for name, text in self.headers.items()
                         if name == "Authorization"}
                with contextlib.suppress(OSError, http.client.HTTPException), \
                        send(site.daemon, self.path[len(prefix):], headers=token) as reply:
                    self.send_response_only(reply.status)
                    self.send_header("Content-Type", reply.headers["Content-Type"])
                    self.end_headers()
                    self.wfile.write(reply.read())

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*make_certificate(self.folder))
        proxy = self.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forward))
        proxy.socket = context.wrap_socket(proxy.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        self.callback(proxy.shutdown)
        return f"https://127.0.0.1:{proxy.server_port}{prefix}/"

    def url(self, fragment):
        return (self.address or url(self.daemon, "/")) + fragment


class Page:
    def __init__(self, driver, site):
        self.driver, self.site, self.run = driver, site, driver.execute_script

    def open(self, fragment=""):
        self.driver.get(self.site.url(fragment))
        self.forget()

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, label):
        self.driver.find_element("xpath", f"//button[.='{label}']").click()

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])]"
                        ".filter(e => e.checkVisibility()).map(e => e.textContent)", selector)

    def wait_for_text(self, selector, text):
        wait_for(lambda: any(text in found for found in self.texts(selector)), f"'{text}'")

    def choose(self, label, value):
        self.find(f"select[aria-label='{label}'] option[value='{value}']").click()

    def chart(self):
        return self.run("return document.querySelector('.plot canvas')?.toDataURL()")

    def has_drawn(self, start):
        return self.run("return [...drawn].some(text => text.startsWith(arguments[0]))", start)

    def wait_for_drawn(self, *starts):
        for start in starts:
            wait_for(lambda: self.has_drawn(start), f"'{start}' on a chart")

    def place_of(self, word):
        """How far across its chart the word was last drawn."""
        return self.run("return places[arguments[0]]", word)

    def forget(self):
        """What is still on the charts is soon drawn again."""
        self.run("drawn.clear(); ringed.clear(); dispatchEvent(new Event('themechange'))")

    def block(self, method):
        """Requests of that method fail from now on, or with None none do."""
        self.run("""const blocked = `api/${arguments[0]}?`;
            meddle = address => address.startsWith(blocked) ? 'api/blocked' : address""", method)
