"""The pages, as a browser shows them."""

import pytest

from ol_jax.limits import Limits
from tests.serve.conftest import CATEGORIES, CLASSES, NAMES, TOKEN

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def visit(browser):
    """The test fails if a page throws, alerts, breaks its policy, or asks another host for anything."""
    trouble, context = [], browser.new_context()

    def visit(client, path="/"):
        page = context.new_page()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: "status of 4" in message.text or trouble.append(message))
        page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(client.url) or trouble.append(request))
        assert "default-src 'none'" in page.goto(client.url + path).headers["content-security-policy"]
        return page

    yield visit
    context.close()
    assert not trouble


def has_no_markup(page):
    return page.locator("body").locator("script, img, svg, style, b, u, [onclick]").count() == 0


def test_a_case_is_walked_to_its_end_and_markup_stays_text(serve, marked_up, visit):
    client, known = serve(marked_up, Limits(budget=30)), {}
    page = visit(client)
    expect(page.locator("h1")).to_have_text("Predicting <u>y")
    page.fill("#value", "<img src=x onerror=alert(3)>")
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("__proto__ cannot be read as a number")
    while order := (answer := client.step(known))["order"]:
        expect(page.locator("#name")).to_have_text(name := order[0])
        expect(page.locator("#cost")).to_have_text(f"{answer['cost']:g}")
        expect(page.locator("#price")).to_contain_text(
            f"costs {answer['price']:g}" if answer["price"] else "no"
        )
        known[name] = {"kind": CATEGORIES[0], NAMES[1]: None, NAMES[7]: "unavailable"}.get(name, "0.5")
        if name in (NAMES[1], NAMES[7]):
            page.click("#unavailable" if known[name] else "#empty")
        else:
            (page.select_option if name == "kind" else page.fill)("#value", known[name])
            page.click("#asking .primary")
    expect(page.locator("#stopped")).to_have_text(answer["stopped"])
    expect(page.locator("#cost")).to_have_text(f"{answer['cost']:g}")
    expect(page.locator("#prediction")).to_have_text(answer["prediction"])
    expect(page.locator("#results th")).to_have_text([*known])
    expect(page.locator("#results")).to_contain_text(CATEGORIES[0])
    expect(page.locator("#risks tr")).to_have_text(
        [f"{own}{answer['probabilities'][own]:.1%}" for own in CLASSES]
    )
    assert has_no_markup(page)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.locator("html").evaluate("root => root.scrollWidth") <= 360

    for name in [*known][:1:-1]:  # Back to the first choice, since a later purchase may be free.
        page.click("#undo")
        expect(page.locator("#name")).to_have_text(name)
    page.fill("#budget", "1")
    page.keyboard.press("Enter")
    expect(page.locator("#stopped")).to_contain_text("left of its budget")
    page.click("#restart")
    expect(page.locator("#name")).to_have_text("__proto__")


def test_both_pages_ask_for_the_token_and_the_docs_need_no_network(serve, marked_up, visit):
    client = serve(marked_up, token=TOKEN)
    for path, place, text in (("/", "#name", NAMES[0]), ("/docs", "#reference", NAMES[1])):
        page = visit(client, path)
        page.fill("#token", "wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#problem")).to_have_text("That token is wrong.")
        page.fill("#token", TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator(place)).to_contain_text(text)
        expect(page.locator("#problem")).to_be_hidden()
        assert has_no_markup(page)
    expect(page.locator("#reference")).to_contain_text(CATEGORIES[1])


@pytest.mark.slow
def test_a_number_is_shown_with_its_interval(serve, regression, visit):
    page = visit(client := serve(regression[0]))
    expect(page.locator("#risks th")).to_have_text("90% interval")
    shown = page.text_content("#prediction"), *page.text_content("#risks td").split(" to ")
    answer = client.step()
    assert [*map(float, shown)] == pytest.approx(
        [answer[own] for own in ("prediction", "low", "high")], abs=0.06
    )
