"""The pages, in a real browser."""

import contextlib
import json
import shutil
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from stream_linreg.service.api.access import PREDICT_TOKEN_VARIABLE
from stream_linreg.store.records import Heartbeat, RejectedRow
from tests.service.api.helpers import HOUSE, fitted, houses, serving
from tests.tools import require

QUIET = ("background-networking", "component-update", "gpu", "quic", "sync")
MARKUP = "<img src=x onerror=\"document.title='run'\">"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium-browser") or require("chromium", "the dashboard")
    with sync_playwright() as playwright:
        flags = [f"--disable-{feature}" for feature in QUIET]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@contextlib.contextmanager
def visiting(browser, api, path="/"):
    """Fails on any script error, breach of the page's policy, or request to another host."""
    faults, home = [], str(api.base_url)
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda line: "Content Security" in line.text and faults.append(line.text)
        )
        page.route(
            lambda url: not url.startswith(home),
            lambda route: (faults.append(route.request.url), route.abort()),
        )
        page.goto(home + path)
        yield page
    assert faults == []


def has_line(page, chart):
    """Whether the chart's canvas holds some of the model's blue."""
    script = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height)
        .data.some((red, at, all) => at % 4 == 0 && red < 60 && all[at + 2] > 200)"""
    return page.locator(f"{chart} canvas").first.evaluate(script)


def test_it_goes_from_empty_to_live_predicts_and_downloads(browser, shelf):
    with serving(shelf.path) as api, visiting(browser, api) as page:
        expect(page.get_by_text("No model yet")).to_be_visible()
        shelf.begin()
        for seed in range(4):
            shelf.learn(houses(150, seed))
        expect(page.locator("#columns")).to_contain_text("600")
        expect(page.get_by_text("No model yet")).to_be_hidden()
        for name, value in HOUSE.items():
            page.get_by_label(name, exact=True).fill(str(value))
        page.get_by_role("button", name="Predict").click()
        (price,) = api.post("/predict", json={"rows": [HOUSE]}).json()["predictions"]
        expect(page.locator("#prediction strong")).to_have_text(f"{price:.4g}")
        expect(page.locator("#prediction")).to_contain_text("90% between")
        assert all(has_line(page, chart) for chart in ("#error-chart", "#pairs-chart", "figure"))

        page.get_by_label("Version").select_option("2")
        with page.expect_download() as download:
            page.get_by_role("button", name="JSON").click()
        assert download.value.suggested_filename == "model-2.json"
        assert download.value.path().read_bytes() == api.get("/snapshots/2").content

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        api.server.process.terminate()
        expect(page.get_by_role("status").first).to_have_text("Offline")


def test_names_and_values_from_rows_stay_text(browser, shelf):
    label = f"</span>{MARKUP}"
    rows = [
        {MARKUP: n % 7, "__proto__": n % 3, "append": [MARKUP, "b"][n % 2], label: n % 7 + n % 2}
        | {"w" * 500: n % 5}
        for n in range(200)
    ]
    shelf.begin(label).learn(rows)
    now, rejected = time.time(), RejectedRow(MARKUP, 0, 1, f"bad {MARKUP}", MARKUP, 0.0)
    beat = Heartbeat(worker="w", time=now, last_progress=now, recent_rejected=[rejected])
    shelf.store.beat(beat)
    with serving(shelf.path) as api, visiting(browser, api) as page:
        for box in ("#subject", "#columns", "#coefficients", "#inputs", "#rejected"):
            expect(page.locator(box)).to_contain_text(MARKUP)
        with page.expect_request("**/predict*") as sent:
            page.get_by_role("button", name="Predict").click()
        assert json.loads(sent.value.post_data)["rows"][0].keys() == rows[0].keys() - {label}
        assert page.locator("img").count() == 1
        assert page.title() == "stream-linreg"
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_classifier_shows_its_label_and_probability(browser, shelf):
    rows = [{"x": n, "y": "high" if n > 10 else "low"} for n in range(20)]
    shelf.publish(fitted(rows, label="y", loss="logistic", l2=0.01))
    with serving(shelf.path) as api, visiting(browser, api) as page:
        page.get_by_label("x", exact=True).fill("18")
        page.get_by_role("button", name="Predict").click()
        expect(page.locator("#prediction strong")).to_have_text("high")
        expect(page.locator("#prediction")).to_contain_text("probability 9")
        expect(page.locator("#tiles")).to_contain_text("Log loss")


def test_with_tokens_on_it_asks_for_one_and_then_works(browser, shelf, trained):
    with (
        serving(shelf.path, env={PREDICT_TOKEN_VARIABLE: "may-read"}) as api,
        visiting(browser, api) as page,
    ):
        for token, outcome in (("guess", "That token was refused."), ("may-read", "Rows learned")):
            page.get_by_label("Predict token").fill(token)
            page.get_by_role("button", name="Open").click()
            expect(page.get_by_text(outcome)).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("button", name="SQL").click()
        assert "input_rows" in download.value.path().read_text()


def test_the_api_docs_need_no_other_host(browser, shelf):
    with serving(shelf.path) as api, visiting(browser, api, "/docs") as page:
        page.get_by_text("/predict", exact=True).click()
        expect(page.get_by_text("2800")).to_be_visible()


def test_a_page_of_another_origin_can_neither_write_nor_read(browser, shelf, trained, tmp_path):
    with (
        serving(shelf.path) as api,
        serving(tmp_path / "other") as other,
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.goto(f"http://localhost:{other.base_url.port}/docs")
        script = """async ([home, body]) => {
            await fetch(home + "/rows", {method: "POST", mode: "no-cors", body}).catch(() => {});
            return fetch(home + "/snapshot").then((reply) => reply.text(), () => "blocked");
        }"""
        assert page.evaluate(script, [str(api.base_url), '{"rows": [{"price": 1}]}']) == "blocked"
        metrics = api.get("/metrics").text
    assert 'request_seconds_count{route="other",status="403"} 2.0' in metrics
    assert "rows_accepted_total 0.0" in metrics
