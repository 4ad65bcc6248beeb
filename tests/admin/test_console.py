"""The console in a real browser. A script error or a breach of its policy fails the test."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from brokerd_client import connect
from support.helpers import PATIENCE, begin, dead, do, fail, take, texts
from support.web import ANY_PORT, credentials

MARKUP = "<img src=x onerror=alert(1)>&#?"
NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on the PATH")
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
def page(browser, site):
    faults, home = [], f"http://{site.daemon.settings.http}/"
    page = browser.new_page()
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
    page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
    page.on("dialog", lambda box: box.accept() if box.type == "confirm" else faults.append(box))
    page.goto(home)
    yield page
    assert page.locator("main img").count() == 0
    page.close()
    assert faults == []


def log_in(page, site, *who):
    for field, value in credentials(site.daemon, *who).items():
        page.locator(f"#login [name={field}]").fill(value)
    page.get_by_role("button", name="Log in").click()


def go(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def row(page, text):
    return page.locator("tbody tr", has_text=text)


def test_from_the_login_to_a_queue_and_a_dialog(page, site):
    begin(site.broker, MARKUP, "second", target=MARKUP)
    fail(site.broker, MARKUP, reason=MARKUP, top=1)
    log_in(page, site, "admin", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("wrong")
    log_in(page, site)
    expect(row(page, MARKUP).locator("td").nth(1)).to_have_text("2")
    begin(site.broker, "a", "b", "c")
    expect(row(page, "billing").locator("td").nth(1)).to_have_text("3")
    expect(page.get_by_role("img", name="Messages a second").locator(".line")).to_have_count(2)
    go(page, MARKUP)
    expect(page.locator("section", has_text="Failing messages").locator("pre")).to_have_text(
        [MARKUP, MARKUP]
    )
    row(page, "second").get_by_role("link").click()
    expect(page.locator("dl")).to_contain_text("CO · conversing")
    page.reload()
    expect(page.locator("pre")).to_have_text([MARKUP, "second"])
    go(page, "Dialogs")
    page.get_by_label("Service").fill("billing")
    page.get_by_role("button", name="Find").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("button", name="Log out").click()
    expect(page.locator("#login")).to_be_visible()
    expect(page.locator("main")).to_be_empty()


def test_dead_letters_and_locks_are_dealt_with(page, site):
    broker = site.broker
    for body in ("again", MARKUP):
        do(broker, "post", "shop", "billing", body)
        with broker.transaction() as tx:
            tx.end(tx.receive("billing")[0].dialog, error=1, description="refused")
    log_in(page, site)
    go(page, "Dead letters")
    row(page, MARKUP).get_by_role("button", name="Discard").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    row(page, "again").get_by_role("button", name="Retry").click()
    expect(page.locator("main")).to_contain_text("There are no dead letters.")
    assert dead(broker) == []
    with connect(site.daemon.url) as other:
        stuck = other.transaction()
        assert texts(stuck.receive("billing")) == ["again"]
        go(page, "Transactions")
        row(page, "of billing").get_by_role("button", name="Roll back").click()
        assert texts(take(broker, timeout=PATIENCE)) == ["again"]


def test_the_map_the_transmission_queue_and_another_database(page, site, open_site):
    office = open_site("office", "ledger")
    site.broker.join_link("office", office.broker.invite_link("shop", allow=["ledger"]))
    site.broker.create_database("empty")
    for target in ("billing", "ledger", "biling"):
        begin(site.broker, MARKUP, target=target)
    log_in(page, site)
    go(page, "Map")
    expect(page.locator(".node.link")).to_contain_text("link · up")
    expect(page.locator(".node.remote")).to_contain_text("ledger")
    expect(page.locator(".edge.used")).to_have_count(4)
    page.locator(".node.warn").click()
    expect(row(page, "Did you mean 'billing'?")).to_have_count(2)
    expect(page.locator("pre")).to_have_text(MARKUP)
    go(page, "Queues")
    page.get_by_role("combobox", name="Database").select_option("empty")
    expect(page.locator("main")).to_contain_text("There is no queue")


def test_a_restricted_user_sees_only_its_own_queue(page, site):
    broker = site.broker
    broker.create_user("ada", "lovelace")
    broker.grant("connect", to="ada")
    broker.grant("receive", to="ada", queue="billing")
    begin(broker, "order")
    begin(broker, "salary", source="billing", target="shop")
    log_in(page, site, "ada", "lovelace")
    expect(page.locator("tbody a")).to_have_text(["billing"])
    go(page, "billing")
    expect(page.locator("pre")).to_have_text("order")
    page.evaluate("location.hash = 'queue?name=shop'")
    expect(page.locator("main")).to_contain_text("You need the permission")
    for name, sign in (("Map", "1 in queue"), ("Transmission", "by reason"), ("Dialogs", "target")):
        go(page, name)
        expect(page.locator("main")).to_contain_text(sign)
    broker.drop_user("ada")
    site.daemon.advance(60)
    expect(page.locator("#login")).to_be_visible()
