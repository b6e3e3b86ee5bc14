import json
import re
from contextlib import contextmanager

import pytest
from helpers import EXAMPLES, doc, write

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright, of the peers extra").expect
expect.set_options(timeout=20_000)

SMOKERS = (
    "Years of smoking left him with COLD, so he needs oxygen.\n\n"
    "After years of smoking, her COLD means that she needs oxygen too."
)


def paste(page, text):
    expect(page.locator("#index")).not_to_be_empty()
    page.get_by_role("button", name="Paste text").click()
    page.get_by_label("Text to link").fill(text)
    page.keyboard.press("Control+Enter")
    said(page, "Found")


def said(page, words):
    expect(page.get_by_role("status")).to_contain_text(words)
    page.evaluate("document.getElementById('status').replaceChildren()")


@contextmanager
def stalled(page, path, fail=False):
    """Hold back the next request to a path until the block has ended."""
    # Inside the page, since a Playwright route that is set just after another has ended may miss its request.
    page.evaluate(
        """path => {
            const send = fetch, gate = (window.gate = Promise.withResolvers());
            window.fetch = (url, options) => {
                if (url !== path) return send(url, options);
                [window.fetch, gate.reached] = [send, true];
                return gate.promise.then(() => send(url, options));
            };
        }""",
        path,
    )
    yield
    assert page.evaluate("gate.reached")
    page.evaluate("fail => (fail ? gate.reject() : gate.resolve())", fail)


def settle(page):
    expect(page.locator("body.busy")).to_have_count(0)


def may_leave(page):
    return page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")


def spans(linker, text):
    return [(mention.text, mention.start, mention.entity) for mention in linker.labels(text)]


def test_a_correction_changes_another_mention_and_outlives_the_server(page, serve, linker):
    server = serve(linker.path)
    page.goto(server.url)
    paste(page, SMOKERS)
    first, second = page.locator("mark").all()
    expect(second).to_have_attribute("title", re.compile("common cold"))

    first.click()
    best = page.locator(".card").first
    expect(best).to_contain_text("A bad cold left him wheezing")
    best.get_by_text("Names and labelled sentences").click()
    expect(best).to_contain_text("She has a cold with a cough")
    page.get_by_role("button", name="chronic obstructive").click()
    said(page, "1 other mention changed")
    expect(second).to_have_attribute("title", re.compile("chronic obstructive"))

    server.kill()
    page.keyboard.press("n")
    said(page, "does not answer")
    serve(linker.path, port=server.port)
    page.reload()
    paste(page, SMOKERS)
    expect(first).to_have_class(re.compile("labelled"))
    expect(second).to_have_attribute("title", re.compile("chronic obstructive"))


def test_the_keyboard_does_it_all_and_undo_takes_it_all_back(page, serve, linker):
    text, before = "He takes Coumadin for his MS, and has podagra.", linker.info()
    page.goto(serve(linker.path).url)
    paste(page, text)
    page.keyboard.type("ajn")
    expect(page.locator("mark.labelled")).to_have_count(2)
    page.keyboard.press("s")
    page.get_by_label("Name or id").fill("atrial fib")
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_contain_text("atrial fibrillation")
    page.keyboard.press("m")
    page.get_by_label("Type its words").fill("PODAGRA")
    page.keyboard.press("Enter")
    said(page, "Choose its entity")
    page.keyboard.press("c")
    page.get_by_label("Id", exact=True).fill("ms")
    page.keyboard.press("Enter")
    expect(page.locator("#create .error")).to_contain_text("multiple sclerosis")
    page.get_by_label("Id", exact=True).fill("gout")
    page.keyboard.press("Enter")
    said(page, "Saved")
    assert spans(linker, text) == [("Coumadin", 9, "warfarin"), ("MS", 26, "af"), ("podagra", 38, "gout")]

    page.keyboard.press("e")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").press("Enter")
    assert len(json.loads(download.value.path().read_text().splitlines()[-1])["mentions"]) == 3

    page.keyboard.type("uu")
    settle(page)
    expect(page.locator("#answer")).to_contain_text("no entity")
    assert spans(linker, text) == [("Coumadin", 9, "warfarin"), ("MS", 26, None)]
    page.keyboard.type("uu")
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    assert all(linker.info()[key] == before[key] for key in ("entities", "documents", "labels"))


def test_offsets_hold_with_emoji_and_right_to_left_text_and_nothing_is_markup(page, serve, linker, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    linker.add(
        [{"id": markup, "name": f"warfarin {markup}", "description": markup}], [doc(f"{markup} [warfarin]", markup)]
    )
    text = f"👩‍👩‍👧 𝒳\r\nהחולה נוטל Coumadin 🙂 وهو مصاب بالنقرس 😀 {markup}"
    (tmp_path / "<b>.txt").write_bytes(text.encode())
    page.goto(serve(linker.path).url)
    page.locator("#file").set_input_files(tmp_path / "<b>.txt")
    said(page, "Opened 1 document")
    assert page.locator("mark").all_text_contents() == ["Coumadin"]
    assert page.locator("#text").text_content() == text

    page.evaluate(
        """word => {
            const node = document.getElementById("text").lastChild, at = node.data.indexOf(word);
            getSelection().setBaseAndExtent(node, at + word.length + 1, node, at - 1);
        }""",
        "بالنقرس",
    )
    page.keyboard.type("mn")
    said(page, "Saved")
    page.keyboard.type("ka")
    said(page, "Saved")
    assert spans(linker, text) == [
        ("Coumadin", text.index("Coumadin"), "warfarin"),
        ("بالنقرس", text.index("بالنقرس"), None),
    ]
    page.locator(".card", has_text="onerror").last.locator("summary").click()
    expect(page.locator("details[open] blockquote")).to_contain_text(markup)
    assert page.locator("body img").count() == 1


def test_the_queue_offers_doubts_and_new_entities(page, serve, linker, tmp_path):
    corpus = [doc(f"Patient {n} takes [warfarin] and [allopurinol].") for n in range(3)] + [doc("Is it [MS]?")]
    page.goto(serve(linker.path, "--corpus", write(tmp_path / "corpus.jsonl", corpus)).url)
    expect(page.locator("mark")).to_have_count(2)
    page.keyboard.press("d")
    expect(page.locator("#list [aria-current=true]")).to_contain_text("allopurinol3 mentions")
    page.keyboard.press("d")
    expect(page.locator("#list li").nth(1).locator("button")).to_have_attribute("aria-current", "true")
    page.locator("#list").get_by_text("MS", exact=True).click()
    expect(page.locator("#title")).to_have_text("Is it MS?")
    page.keyboard.press("a")
    said(page, "Saved")
    expect(page.locator("#list")).not_to_contain_text("MS")

    # While a tab's rows are awaited, those of the last tab must not be there to be clicked.
    with stalled(page, "review/discover", fail=True):
        page.get_by_role("button", name="New entities").click()
        expect(page.locator("#list button")).to_have_count(0)
    said(page, "does not answer")
    expect(page.locator("#list")).to_contain_text("allopurinol")

    page.get_by_role("button", name="New entities").click()
    page.locator("#list").get_by_text("allopurinol").click()
    expect(page.locator("#inspector")).to_contain_text("3 mentions in 3 documents")
    page.keyboard.press("c")
    page.get_by_role("button", name="Create", exact=True).click()
    said(page, "Created")
    assert linker.link(corpus[0]).mentions[1].candidates[0].name == "allopurinol"


@pytest.fixture
def reviewing(page, serve, linker, tmp_path):
    """Open two documents whose first mentions have the same offsets. Gives what lists the labels of both."""
    corpus = [doc("Has [MS], takes [Coumadin]."), doc("Has [AF], and podagra.")]
    page.goto(serve(linker.path, "--corpus", write(tmp_path / "corpus.jsonl", corpus)).url)
    expect(page.locator("mark.selected")).to_have_text("MS")
    return lambda: [(m.text, m.entity) for each in corpus for m in linker.labels(each["text"])]


def test_a_click_counts_once_and_only_for_what_was_shown(page, reviewing):
    second = page.locator(".choice").nth(1)
    for button in second, page.get_by_role("button", name="No entity"):
        with stalled(page, "review/link"):
            page.keyboard.press("]")
            button.click()
        said(page, "had moved on")
        page.keyboard.press("[")
        expect(page.locator("mark.selected")).to_have_text("MS")
    assert reviewing() == []

    entity = second.locator("small").text_content()
    second.click()
    said(page, "Saved")
    second.dispatch_event("click", {"detail": 2})
    settle(page)
    assert reviewing() == [("MS", entity)]


def test_keys_after_a_failure_or_before_a_dialog_label_nothing(page, reviewing):
    with stalled(page, "review/link", fail=True):
        page.keyboard.type("]n")
    said(page, "1 later step dropped")
    assert reviewing() == []

    with stalled(page, "label"):
        page.keyboard.type("njs" + "warfarin")
        assert not may_leave(page)
    expect(page.get_by_label("Name or id")).to_have_value("Coumadin")
    page.keyboard.press("Escape")
    settle(page)
    assert reviewing() == [("MS", None)] and may_leave(page)


def test_a_selection_is_marked_though_an_answer_clears_it(page, reviewing):
    with stalled(page, "label"):
        page.keyboard.press("n")
        page.locator("#text").evaluate(
            "text => getSelection().setBaseAndExtent(text.firstChild, 0, text.firstChild, 3)"
        )
        page.keyboard.type("mn")
    settle(page)
    assert reviewing() == [("Has", None), ("MS", None)]


def test_a_token_is_asked_for_and_read_only_hides_the_edits(page, serve, clinic):
    token = "a-token-of-enough-length"
    server = serve(clinic.path, "--read-only", "--corpus", EXAMPLES / "notes.jsonl", KNOWLINK_TOKEN=token)
    page.goto(server.url)
    page.locator("#token input").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_contain_text("mitral stenosis")
    expect(page.get_by_role("button", name="Accept")).to_be_hidden()
    page.set_viewport_size({"width": 420, "height": 760})
    page.keyboard.press("j")
    expect(page.locator("mark.selected")).to_have_text("atrial fibrillation")
    expect(page.locator("mark.selected")).to_be_in_viewport()
    page.goto(f"{server.url}/docs")
    expect(page.get_by_text("/reconcile/suggest/entity")).to_be_visible()
