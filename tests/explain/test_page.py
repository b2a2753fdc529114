"""Steps through the page in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.commands import script, succeeds

from refflow.explain import explaining

MARKUP = "<img src=x onerror=alert(1)></template></script>{{7*7}}"
PROGRAM = f"""
    import oneflow as flow
    from refflow.core.origin import on_behalf

    three = flow.placement("cpu", [0, 1, 2])
    x = flow.ones(6, 6, placement=three, sbp=flow.sbp.split(1), requires_grad=True)
    with on_behalf(subject={MARKUP!r}):
        y = x @ x.t()  # {MARKUP}
    loss = y.tanh().sum() + y.exp().sum()
    loss.backward()
"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "this test needs chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    script(folder, PROGRAM, "<b>a&b.py")
    succeeds("explain", "--html", "report.html", "<b>a&b.py", cwd=folder)
    return folder / "report.html"


@pytest.fixture
def visit(browser):
    """Any error, dialog or request for another file fails the test."""
    page, surprises = browser.new_page(), []
    page.set_default_timeout(120_000)
    expect.set_options(timeout=60_000)
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda surprise: surprises.append(surprise))
    page.on("request", lambda r: r.is_navigation_request() or surprises.append(r))

    def open_at(path, width=1280, height=800):
        page.set_viewport_size({"width": width, "height": height})
        page.goto(path.as_uri())
        return page

    yield open_at
    page.close()
    assert surprises == []


@pytest.mark.parametrize("size", [(360, 640), (1920, 1080)], ids=["small", "large"])
def test_stepping_shows_each_op_with_its_line_and_pictures(visit, report, size):
    page = visit(report, *size)
    line, detail = page.locator(".file [aria-current]"), page.locator("#detail")
    expect(page.locator("#previous")).to_be_disabled()
    page.click("#next-transfer")
    expect(line).to_contain_text("loss = y.tanh()")
    expect(line).to_be_in_viewport()
    expect(detail).to_contain_text("reduce-scatter sends 288 B")
    expect(detail.locator(".transfer .flow")).to_have_count(6)
    page.click("#detail summary")
    expect(detail.locator(".winner")).to_contain_text("S(0) → S(0)")

    page.keyboard.press("ArrowLeft")
    expect(detail.locator("h2")).to_have_text("matmul S(1), S(0) → P")
    expect(detail.locator("figure svg")).to_have_count(3)
    count = page.locator("#calls a").count()
    for place in range(int(page.url.rpartition("#")[2]) + 1, count + 1):
        page.keyboard.press("ArrowRight")
        expect(page.locator("#position")).to_have_text(f"{place} / {count}")
        assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    expect(page.locator("#next")).to_be_disabled()
    expect(detail).to_contain_text("backward")

    page.click("#summary-tab")
    expect(page.locator("#summary .warning").first).to_contain_text("repeated boxing")
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    page.locator("#summary .warning a").first.click()
    expect(detail).to_contain_text("was already boxed")


def test_names_from_the_program_stay_text(visit, report):
    page = visit(report)
    page.locator(".file li", has_text="y = x @").click()
    expect(page.locator("#detail")).to_contain_text(f"for {MARKUP} at <b>a&b.py:8")
    expect(page.locator(".file [aria-current]")).to_contain_text(f"# {MARKUP}")
    expect(page.locator("h1")).to_have_text("<b>a&b.py")
    assert page.locator("img").count() == 0


def test_a_run_without_ops_has_a_page(visit, tmp_path):
    with explaining() as explanation:
        pass
    (tmp_path / "empty.html").write_text(explanation.to_html(), encoding="utf-8")
    expect(visit(tmp_path / "empty.html").locator("#detail")).to_contain_text("no ops")
