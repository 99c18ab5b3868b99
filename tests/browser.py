"""Pages in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def open_page(url, at=None):
    """At a phone's width. It fails on a script error, an overflow or an outside request."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, problems, fetched = browser.new_page(viewport={"width": 420, "height": 800}), [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: fetched.append(request.url))
        if at:
            page.clock.install(time=at)
        page.goto(url)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        browser.close()
    assert not problems
    assert all(found.startswith((url.rpartition("/")[0], "data:")) for found in fetched)
