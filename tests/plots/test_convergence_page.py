"""The convergence page, as markup and in headless Chromium."""

import json
import re
import shutil
from html import unescape

import numpy as np
import pytest

import ppl_models as ppl
from ppl_models.plots.convergence_page import render_convergence_page, render_notebook_frame
from ppl_models.plots.convergence_records import ChainPaths, DisplayedReference, MethodTrace, Phase, ScoredState

LABELS = ["</script><b>bold</b>", "<!-- {{ 7 * 7 }} &amp; \"'", "メトロポリス شبكة"]
PARAMETERS = ["<img src=x>", "体重[</style>]"]
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


def build_page(parameters):
    """Return a page with a sampler, an approximation that overflows, and a function without an evaluation count."""
    draws = np.random.default_rng(0).normal(size=(50, len(parameters)))
    run = ChainPaths(draws.reshape(2, 25, -1), 40.0 * np.arange(1, 26), 10)
    states = [
        [
            ScoredState(40, 0.1, 2.0, 0.1, Phase.WARMUP, draws[:2], 0),
            ScoredState(440, 0.2, 0.5, 0.9, Phase.SAMPLING, draws[:20], 0),
            ScoredState(1000, 0.3, 0.1, 1.1, Phase.SAMPLING, draws, 0),
            ScoredState(1000, 0.3, 0.1, 1.1, Phase.FINAL, draws, 0),
        ],
        [
            ScoredState(100, 0.1, 0.3, 0.0, Phase.OPTIMISATION, draws / 2),
            ScoredState(200, 0.1, np.inf, np.inf, Phase.OPTIMISATION, draws * np.nan),
            ScoredState(300, 0.2, np.inf, np.inf, Phase.FINAL, draws * np.inf),
        ],
        [ScoredState(np.nan, 1.0, 0.2, np.nan, Phase.FINAL, draws[:1])],
    ]
    columns = LABELS, ["#0072B2"] * 3, states, [[run], [], []], [False, True, True]
    traces = [MethodTrace(*fields) for fields in zip(*columns, strict=True)]
    return render_convergence_page(traces, DisplayedReference(tuple(parameters), draws), ["<i>A note</i>"], [])


@pytest.mark.parametrize("parameter_count", [1, 2])
def test_the_page_has_escaped_labels_and_strict_json(parameter_count):
    page = build_page(PARAMETERS[:parameter_count])
    assert [unescape(label) for label in re.findall(r"<h2 [^>]*><bdi>([^<]*)</bdi>", page)] == LABELS
    assert not re.search(r"<b>|<img|<i>A|<!--|https?:", page)
    data = json.loads(re.search(r'"application/json">(.*?)</script>', page)[1], parse_constant=pytest.fail)
    assert [state["relativeError"] for state in data["methods"][0]["states"][:3]] == pytest.approx(
        [np.log(0.1) / np.log(0.8), 2, np.log(1.1) / np.log(1.25)], rel=1e-4
    )
    assert unescape(re.search(r'srcdoc="([^"]*)"', render_notebook_frame(page, 3))[1]) == page


@pytest.fixture(scope="module")
def browser():
    playwright_api = pytest.importorskip("playwright.sync_api")
    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if executable is None:
        pytest.skip("Chromium is not on PATH")
    with playwright_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser, tmp_path):
    """Open markup from a file. A script error or a request for another URL fails the test."""
    page, path, failures = browser.new_page(offline=True), tmp_path / "page.html", []
    page.on("pageerror", failures.append)
    page.on("console", lambda message: message.type == "error" and failures.append(message.text))
    page.on("request", lambda request: request.url != path.as_uri() and failures.append(request.url))

    def open_markup(markup):
        path.write_text(markup, "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_markup
    page.close()
    assert failures == []


def get_position(page):
    return int(page.locator("#budget").input_value())


def get_images(page):
    return page.locator("canvas").evaluate_all("canvases => canvases.map(canvas => canvas.toDataURL())")


def wait_until_position_exceeds(page, position):
    page.locator("#budget").evaluate(
        """(slider, position) => new Promise((resolve, reject) => {
            setInterval(() => slider.valueAsNumber > position && resolve(), 10);
            setTimeout(() => reject(new Error("The slider did not advance")), 30000);
        })""",
        position,
    )


@pytest.mark.slow
def test_play_pause_and_the_slider_control_a_real_comparison(open_page, tmp_path):
    result = ppl.compare_convergence(ppl.targets.build_banana(), ["metropolis", "stochastic_vi"], seed=1)
    page = open_page(result.to_html(tmp_path / "banana.html").read_text("utf-8"))
    final_rows, final_images = result.table.query("phase == 'final'"), get_images(page)
    assert page.locator("#budget-text").inner_text() == f"{final_rows['evaluations'].max():,.0f} evaluations"
    for text, row in zip(page.locator(".errors").all_inner_texts(), final_rows.itertuples(), strict=True):
        displayed_errors = [float(number) for number in re.findall(r"[\d.]+", text)]
        assert displayed_errors == pytest.approx([row.mean_error, row.sd_ratio], abs=0.006)

    page.locator("#budget").fill("0")
    assert page.locator(".status").all_inner_texts() == ["No estimate yet"] * 2
    page.get_by_role("button", name="Play").click()
    wait_until_position_exceeds(page, 10)
    page.get_by_role("button", name="Pause").click()
    position, images = get_position(page), get_images(page)
    page.wait_for_timeout(300)
    assert (get_position(page), get_images(page)) == (position, images)

    page.locator("#budget").click()  # at its centre
    assert get_position(page) == pytest.approx(250, abs=5)
    assert not set(get_images(page)) & {*images, *final_images}
    page.locator("#budget").fill("495")
    page.get_by_role("button", name="Play").click()
    page.get_by_role("button", name="Play").wait_for()
    assert get_position(page) == 500
    assert page.locator(".status").first.inner_text().startswith("Verdict: not ok")


@pytest.mark.slow
@pytest.mark.parametrize("parameter_count", [1, 2])
def test_the_keyboard_controls_the_page_and_labels_stay_text(open_page, parameter_count):
    page = open_page(build_page(PARAMETERS[:parameter_count]))
    assert page.locator("h2").all_text_contents() == LABELS
    assert page.locator(".x-label").first.text_content() == PARAMETERS[0]
    assert page.locator(".y-label").first.text_content() == ["Density", PARAMETERS[1]][parameter_count - 1]
    assert page.locator(".accuracy").all_text_contents() == ["Accurate", "Inaccurate", ""]
    for position, phase in [(0, "No estimate yet"), (100, "Warm-up"), (450, "Sampling")]:
        page.locator("#budget").fill(str(position))
        assert page.locator(".status").first.inner_text().startswith(phase)
    page.locator("h1").click()  # removes the focus from the slider
    page.keyboard.press("ArrowRight")
    assert get_position(page) == 455
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Shift+ArrowLeft")
    assert get_position(page) == 494
    page.keyboard.press("Home")
    assert get_position(page) == 0
    page.keyboard.press("Space")
    wait_until_position_exceeds(page, 2)
    page.keyboard.press("Tab")  # focuses the button, which must toggle only once
    page.keyboard.press("Space")
    assert page.locator("#play:focus").inner_text() == "Play"


@pytest.mark.slow
def test_two_displays_in_one_notebook_are_independent(open_page):
    page = open_page("<meta charset='utf-8'>" + 2 * render_notebook_frame(build_page(PARAMETERS), 3))
    first, second = (page.locator("iframe").nth(index).content_frame for index in range(2))
    first.get_by_role("button", name="Play").click()
    first.get_by_role("button", name="Pause").click()
    assert get_position(first) < 500 == get_position(second)
    assert second.locator("h2").all_text_contents() == LABELS
    assert second.locator("#budget-text").inner_text() == "1,000 evaluations"
