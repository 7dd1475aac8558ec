"""An agent's dashboard, as Prometheus and a browser see it."""

import contextlib
import shutil
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from support.agent import Client
from support.common import require


def fetch(url, path, method="GET", **headers):
    return Client(urlsplit(url).port).http(path, method=method, headers=headers)


def metrics(url, **headers):
    """Returns each sample's value, keyed by the sample's name followed by its labels' values."""
    status, text = fetch(url, "/metrics", **headers)
    assert status == 200
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text.decode())
        for sample in family.samples
    }


@contextlib.contextmanager
def chromium():
    from selenium import webdriver

    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    require(all(programs), "needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in ("headless", "no-sandbox", "disable-background-networking", "window-size=1280,900"):
        options.add_argument("--" + flag)
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as browser:
        yield browser


def texts(browser, selector):
    """Returns the visible text of each element that matches the CSS selector."""
    script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.innerText)"
    return browser.execute_script(script, selector)
