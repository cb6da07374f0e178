"""Chromium, for the report's tests. Every page that is opened must log nothing and fetch nothing."""

import shutil

import pytest

from rolecast.report.html import write_html

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE, timeout=120_000)
        yield browser
        browser.close()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def view(browser, path):
    page, noise = browser.new_page(offline=True), []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", noise.append)
    page.on("request", lambda request: request.url == path.as_uri() or noise.append(request.url))

    def view(sample=None, width=1280, **more):
        if sample:
            write_html(sample.findings, sample, path, **more)
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield view
    page.close()
    assert noise == []
