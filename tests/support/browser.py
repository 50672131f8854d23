"""A real browser, for tests of pages."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

WIDTHS = [1200, 390]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@contextmanager
def opened(browser, path, width, **options):
    """The page, offline. It may log no error, ask for nothing but itself, and be no wider than the window."""
    problems = []
    with browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options) as page:
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(path.as_uri())
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") == width
    assert problems == []


def words(page, selector):
    return " ".join(page.inner_text(selector).split())
