"""The console in a real browser. A script error or a breach of its policy fails the test."""

import os
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from brokerd.throwaway import ChildDaemon, spare_port
from brokerd_client import connect
from support.helpers import (
    PATIENCE,
    begin,
    dead,
    do,
    drain,
    eventually,
    fail,
    in_thread,
    texts,
)
from support.web import ANY_PORT, credentials

LONG = "//shop.example.com/messages/OrderPlaced"
MARKUP = "<img src=x onerror=alert(1)>&#?"
NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)

pytestmark = pytest.mark.skipif(
    CHROMIUM is None and "BROKERD_TESTS_NEED_BROWSER" not in os.environ,
    reason="there is no Chromium on the PATH",
)
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def site(open_site):
    return open_site("shop", "shop", "billing", MARKUP, http=ANY_PORT)


@pytest.fixture
def open_tab(browser):
    faults, context = [], browser.new_context(viewport={"width": 1280, "height": 720})

    def start(address):
        page, home = context.new_page(), f"http://{address}/"
        page.clock.install()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on(
            "request", lambda request: request.url.startswith(home) or faults.append(request.url)
        )
        page.on("dialog", lambda box: box.accept() if box.type == "confirm" else faults.append(box))
        page.goto(home)
        return page

    yield start
    assert not any(page.locator("main img, #notices img").count() for page in context.pages)
    context.close()
    assert faults == []


@pytest.fixture
def page(open_tab, site):
    return open_tab(site.daemon.settings.http)


def log_in(page, daemon, *who):
    for field in ("user", "password"):
        page.locator(f"#login [name={field}]").fill(credentials(daemon, *who)[field])
    page.get_by_role("button", name="Log in").click()


def go(page, name):
    page.locator("nav").get_by_role("link", name=name, exact=True).click()


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def card(page, title):
    return page.locator(f"section[data-key='{title}']")


def row(scope, text):
    return scope.locator("tbody tr", has_text=text)


def says(page, text, part="main"):
    expect(page.locator(part)).to_contain_text(text)


def soon(page):
    """Have the next refresh come now."""
    page.clock.fast_forward(2000)


def bury(broker, *bodies, target="billing", reason="refused", **options):
    with broker.transaction() as tx:
        for body in bodies:
            tx.post("shop", target, body, **options)
    with broker.transaction() as tx:
        for message in tx.receive(target, top=len(bodies), groups=len(bodies)):
            tx.end(message.dialog, error=1, description=reason)


def test_from_an_empty_daemon_to_a_test_message_its_queue_and_its_dialog(page, site):
    site.broker.create_database("new")
    page.goto(page.url + "#queues?database=new")
    page.reload()
    log_in(page, site.daemon, "admin", "wrong")
    says(page, "wrong", "#login-error")
    log_in(page, site.daemon)
    says(page, "brokerd service create orders")
    page.get_by_label("Database").last.select_option("master")
    go(page, "Send")
    page.get_by_label("To", exact=True).fill(MARKUP)
    page.get_by_label("Body").fill(MARKUP)
    page.get_by_label("Headers").fill("a=1")
    soon(page)
    button(page, "Post").dblclick()
    says(page, "Posted to", "#notices")
    assert [(m.text, m.headers) for m in drain(site.broker, MARKUP)] == [(MARKUP, {"a": "1"})]
    handle = begin(site.broker, MARKUP, "second", target=MARKUP)
    go(page, "Queues")
    expect(row(page, MARKUP).locator("td").nth(1)).to_have_text("2")
    row(page, MARKUP).get_by_role("link").first.click()
    row(page, "second").get_by_role("link").last.click()
    says(page, "CO · conversing")
    page.reload()
    expect(page.locator("pre")).to_have_text([MARKUP, "second"])
    go(page, "Dialogs")
    page.get_by_label("handle").fill(row(page, "initiator").locator("code").inner_text())
    button(page, "Find").click()
    expect(page.locator("h1").last).to_have_text(f"Dialog {handle}")
    button(page, "Log out").click()
    expect(page.locator("#login")).to_be_visible()
    expect(page.locator("main")).to_be_empty()


def test_one_click_or_two_retry_one_letter_and_its_fate_is_on_screen(page, site):
    broker = site.broker
    bury(broker, *(f"order {number}" for number in range(30)))
    broker.create_message_type("Order", validation="json")
    do(broker, "post", "shop", "billing", "not json", type="Order")
    log_in(page, site.daemon)
    go(page, "Dead letters")
    letters = card(page, "Messages")
    button(row(letters, "order 20"), "Retry").dblclick(delay=100)
    expect(letters.locator("tbody tr")).to_have_count(30)
    expect(page.get_by_text(re.compile(r"Posted message \d+ again."))).to_be_in_viewport()
    assert texts(broker.peek("billing")) == ["order 20"]
    fail(broker, reason="KeyError: 'sku'")
    expect(page.get_by_text("failed again: KeyError: 'sku'")).to_be_in_viewport()
    asked = []
    page.on("dialog", lambda box: asked.append(box.message))
    expect(button(row(letters, "order 21"), "Retry")).to_be_enabled()
    page.mouse.down(), page.mouse.up()
    expect(letters.locator("tbody tr")).to_have_count(29)
    assert "The list has moved" in asked[0]
    button(row(letters, "not json"), "Retry").click()
    expect(page.get_by_role("alert").last).to_contain_text("validation")
    expect(page.get_by_role("alert").last).to_be_in_viewport()


def test_dead_letters_are_counted_searched_selected_and_repaired_by_cause(page, site):
    broker = site.broker
    bury(broker, *(f"card {number}" for number in range(100)), reason="No card.")
    bury(broker, "stock " + "x" * 5000 + " the end", MARKUP, reason=MARKUP, headers={"k": "v"})
    log_in(page, site.daemon)
    page.locator(".tile", has_text="Dead letters").click()
    says(page, "102 dead letters")
    page.get_by_label("Queue").fill("biling")
    button(page, "Search").click()
    says(page, "Did you mean 'billing'?")
    page.get_by_label("Queue").fill("")
    page.get_by_label("Header").fill("k=v")
    button(page, "Search").click()
    row(card(page, "Messages"), "stock").get_by_role("link").click()
    says(page, "x the end")
    page.evaluate("location.hash = 'dead?database=master&offset=100'")
    says(page, "101 to 102 of 102")
    page.get_by_label("Select the page").check()
    button(page, "Discard 2 selected").click()
    says(page, "51 to 100 of 100")
    bury(broker, "other")
    button(row(card(page, "By cause"), "No card."), "Retry these").click()
    says(page, "Posted 100 dead letters again.", "#notices")
    assert (dead(broker), len(drain(broker))) == (["other"], 100)
    button(page, "Discard all 1").click()
    says(page, "There are no dead letters.")


def test_each_tab_keeps_to_the_database_in_its_address(open_tab, page, site):
    bury(site.broker, "of master")
    log_in(page, site.daemon)
    go(page, "Dead letters")
    says(page, "of master")
    site.broker.create_database("other")
    copy = open_tab(site.daemon.settings.http)
    copy.evaluate(
        "login => sessionStorage.setItem('login', login)", page.evaluate("sessionStorage.login")
    )
    copy.goto(page.url)
    copy.reload()
    copy.get_by_label("Database").last.select_option("other")
    says(copy, "There are no dead letters.")
    bury(site.broker, "also of master")
    soon(page)
    says(page, "also of master")
    expect(page.locator("#database option")).to_have_text(["master", "other"])
    site.daemon.restart()
    log_in(copy, site.daemon)
    says(copy, "There are no dead letters.")
    expect(copy.locator("#database")).to_have_value("other")
    site.broker.drop_database("other")
    soon(copy)
    says(copy, "There is no database other")
    copy.locator("main").get_by_role("link", name="master").click()
    says(copy, "billing")


def test_the_map_and_the_transmission_queue_stay_current(page, site, open_site):
    office = open_site("office", "ledger")
    site.broker.join_link("office", office.broker.invite_link("shop", allow=["ledger"]))
    for target in ("billing", "ledger", "biling", "retired"):
        begin(site.broker, target, target=target)
    log_in(page, site.daemon)
    page.get_by_role("link", name="Did you mean 'billing'?").click()
    page.get_by_label("biling on to").fill("billing")
    button(page, "Redirect").click()
    says(page, "Redirected 1 dialog with 1 message.", "#notices")
    go(page, "Transmission")
    says(page, "retired", ".remedy")
    button(page, "Purge").click()
    says(page, "Nothing is waiting")
    assert texts(drain(site.broker)) == ["billing", "biling"]
    go(page, "Map")
    says(page, "link · up", ".node.link")
    page.keyboard.press("Tab")
    (focused := page.locator("a.node", has_text="billing")).focus()
    office.daemon.stop()
    begin(site.broker, "x")
    soon(page)
    says(page, "link · down", ".node.link")
    expect(focused).to_contain_text("1 in queue")
    expect(focused).to_be_focused()


def test_a_paused_daemon_is_not_called_healthy(open_tab, tmp_path):
    (daemon := ChildDaemon(tmp_path, "--http", address := f"127.0.0.1:{spare_port()}")).start()
    try:
        log_in(page := open_tab(address), daemon)
        expect(page.locator("#health")).to_have_text("healthy")
        says(page, "There is no queue yet")
        daemon.process.send_signal(signal.SIGSTOP)
        page.clock.fast_forward(6000)
        expect(page.locator("#health")).to_have_text("no answer")
        says(page, "s old", "#age")
        daemon.process.send_signal(signal.SIGCONT)
        expect(page.locator("#age")).to_be_hidden()
    finally:
        daemon.kill()


def test_a_failing_queue_and_a_blocked_transaction_explain_themselves(page, site):
    broker = site.broker
    for number in range(200):
        broker.create_queue(f"a{number}")
    broker.alter_queue("billing", poison="park", max_attempts=1)
    begin(broker, "order", target_group="c-7")
    frames = '  File "app.py", line 1, in bill\n    bill()\n' * 50
    fail(broker, reason=f"Traceback (most recent call last):\n{frames}KeyError: 'sku'")
    log_in(page, site.daemon)
    page.locator("tbody tr").first.get_by_role("link", name="billing").click()
    expect(card(page, "Failing messages").locator("summary")).to_have_text("KeyError: 'sku'")
    button(page, "Resume").click()
    says(page, "Woke 1 failing message", "#notices")
    fail(broker, reason="OSError: again")
    says(page, "failed again: OSError: again", "#notices")
    broker.resume_queue("billing")
    with connect(site.daemon.url) as other:
        holder = other.transaction()
        assert texts(holder.receive("billing")) == ["order"]
        blocked = in_thread(do, other, "get_state", "c-7", service="billing")
        eventually(lambda: len(broker.view("transactions")) == 2)
        go(page, "Transactions")
        expect(row(page, "blocked by")).to_contain_text("Waits for group c-7 of billing")
        button(row(page, "open"), "Roll back").click()
        assert blocked.result(PATIENCE) is None and broker.peek("billing")[0].attempts == 4
        holder.rollback()


def test_a_restricted_user_is_shown_and_offered_only_its_own(page, site):
    broker = site.broker
    broker.create_user("ada", "lovelace")
    broker.grant("connect", to="ada")
    broker.grant("receive", to="ada", queue="billing")
    do(broker, "post", "billing", "nowhere", "hers")
    bury(broker, "salary", target="shop")
    log_in(page, site.daemon, "ada", "lovelace")
    expect(page.locator("tbody a")).to_have_text(["billing"])
    page.evaluate("location.hash = 'queue?name=shop'")
    says(page, "You need the permission")
    go(page, "Transmission")
    says(page, "hers")
    assert "Nothing" not in page.inner_text("main") and button(page, "Purge").count() == 0
    broker.grant("monitor", to="ada")
    with broker.transaction() as tx:
        tx.get_state("g", service="shop")
        for name, sign in (("Dead letters", "hidden"), ("Transactions", "group g")):
            go(page, name)
            says(page, sign)
            assert page.locator("main button", has_not_text="Search").count() == 0
    broker.drop_user("ada")
    soon(page)
    expect(page.locator("#login")).to_be_visible()


@pytest.mark.parametrize("width", [1280, 390])
def test_every_page_fits_the_screen_with_long_names(page, site, width):
    broker = site.broker
    broker.create_service(LONG)
    broker.create_schedule(LONG, "@daily", LONG, LONG, "tick", type=LONG)
    bury(broker, "x" * 300, target=LONG, reason=LONG * 3, type=LONG, target_group=LONG)
    begin(broker, "held", source=LONG, target=LONG + "Typo", type=LONG)
    begin(broker, "failing", source=LONG, target=LONG, type=LONG)
    fail(broker, LONG, reason=LONG * 3)
    page.set_viewport_size({"width": width, "height": 800})
    log_in(page, site.daemon)
    says(page, LONG)
    measure = """() => [...document.querySelectorAll("html, .scroll")]
        .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.innerText.slice(0, 80))
        .concat([...document.querySelectorAll(".name")]
            .filter((name) => name.getClientRects().length > 12).map((name) => name.innerText))"""
    signs = {"Outboxes": "outbox run", "Cluster": "single daemon", "Transactions": "none"}
    for name in page.locator("nav a").all_inner_texts():
        go(page, name)
        expect(page.locator("nav [aria-current]")).to_have_text(name)
        says(page, signs.get(name, "OrderPlaced"))
        assert page.evaluate(measure) == [], name
