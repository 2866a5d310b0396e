import shutil

import pytest

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page logs anything, throws, or asks for anything outside its folder."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 800}, offline=True), []

    context.set_default_timeout(20_000)

    def open_page(path):
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda r: r.url.startswith((path.parent.as_uri(), "data:")) or faults.append(r.url))
        page.goto(path.as_uri())
        return page

    open_page.expected = []
    yield open_page
    context.close()
    assert [fault for fault in faults if not any(text in fault for text in open_page.expected)] == []


@pytest.fixture(scope="session")
def predictions(training):
    return {case.name: training.model.predict(case.image_path) for case in training.dataset.cases[:4]}
