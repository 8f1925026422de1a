"""Opening pages in the Chromium on PATH."""

import shutil
from contextlib import contextmanager

import pytest

CHROMIUM = shutil.which('chromium') or shutil.which('chromium-browser')
FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-sync
--disable-background-networking --disable-component-update"""


@contextmanager
def launch_browser():
    if not CHROMIUM:
        pytest.skip('needs chromium on PATH')
    sync_api = pytest.importorskip('playwright.sync_api')
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split())


@contextmanager
def open_page(browser, path, width=1200, **options):
    """Yield the loaded page. It must log no error, open no dialog and request no other file."""
    problems, page = [], browser.new_page(viewport=dict(width=width, height=900), **options)
    page.set_default_timeout(120_000)
    for event in ('console', 'pageerror'):
        page.on(event, lambda message: problems.append(message))
    page.on('dialog', lambda dialog: (problems.append(dialog), dialog.dismiss()))
    page.on('request', lambda request: request.url == path.as_uri() or problems.append(request))
    page.goto(path.as_uri())
    yield page
    page.close()
    assert not problems
