"""The page at /, in headless Chromium. The first test leaves page.png in its temporary folder."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.llm.test_scheduler import wait_until
from tests.serve.running import held_step, in_thread

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
# No name resolves, so the browser reaches nothing but the server.
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
MARKUP = '<img src=x onerror="document.title=1"><b>Owls</b> 🦉\n  &amp; <script>document.title=2</script>'

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser):
    """It fails a test whose page throws."""
    page, errors = browser.new_page(viewport={"width": 900, "height": 600}), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")
    return page.locator(".assistant").last


def test_a_chat_streams_stops_and_keeps_markup_as_text(server, page, tmp_path):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(server.url)
    expect(page.get_by_label("Model")).to_have_value("tiny")

    server.script.says = f"<think>Markup, <i>then</i>.</think>{MARKUP}"
    answer = say(page, "Show me <u>owls</u>")
    expect(answer.locator(".text")).to_contain_text("</script>")
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    assert answer.locator(".text").text_content() == MARKUP
    assert answer.locator(".reasoning").text_content() == "Markup, <i>then</i>."
    assert (page.locator("main :is(img, b, i, u, script)").count(), page.title()) == (0, "Woodstar")
    expect(answer.locator("footer")).to_have_text(re.compile(r"^\d+ tokens · \d+\.\d tokens/s$"))

    left, server.script.says = server.metric("requests_total", status="499"), "One, two, " * 100
    requests = server.llm._scheduler._requests
    with held_step(server, lambda work: requests[-1].read - requests[-1].prompt_length > 20):
        answer = say(page, "Count")
        expect(answer.locator(".text")).to_contain_text("One, two, One")
        page.screenshot(path=tmp_path / "page.png")
        page.get_by_role("button", name="Stop").click()
        expect(answer.locator("footer")).to_contain_text("(stopped)")
        wait_until(lambda: server.metric("requests_total", status="499") == left + 1)
    assert MARKUP in server.script.prompts[-1]

    server.script.says = "Fresh"
    page.get_by_role("button", name="New chat").click()
    expect(say(page, "Again").locator(".text")).to_have_text("Fresh")
    assert (page.locator("article").count(), "Count" in server.script.prompts[-1]) == (2, False)
    assert {url.startswith(f"{server.url}/") for url in urls} == {True}


def test_the_page_asks_for_the_key_and_shows_a_refusal(folder, page):
    with in_thread(folder, api_key="sesame") as server:
        server.script.says = "Welcome"
        page.goto(server.url)
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That API key is wrong.")
        page.get_by_label("API key").fill("sesame")
        page.keyboard.press("Enter")
        expect(page.get_by_label("API key")).to_be_hidden()

        say(page, "x" * 3000)
        expect(page.get_by_role("alert")).to_contain_text("maximum context length is 2048 tokens")
        expect(page.get_by_label("Message")).to_have_value("x" * 3000)
        expect(say(page, "Hello").locator(".text")).to_have_text("Welcome")
        expect(page.get_by_role("alert")).to_be_hidden()
