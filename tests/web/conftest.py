import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.site import Site

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on the path; install the chromium package")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


@pytest.fixture
def errors():
    """Collects the console's errors. A test that expects an error must remove it."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def page(browser, errors, request):
    # The page must close before its site stops, or its stream would report an error.
    if "empty" in request.fixturenames:
        request.getfixturevalue("empty")
    with browser.new_context(timezone_id="Asia/Kolkata") as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page


@pytest.fixture(scope="module")
def demo(demo_database):
    with Site(demo_database) as site:
        yield site


@pytest.fixture
def empty(tmp_path):
    with Site(tmp_path / "empty.db") as site:
        yield site
