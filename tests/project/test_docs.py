"""The manual agrees with the code, and its examples run.

In a Python example, the comments `# -> text` are the lines that it must print.
"""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import brokerd_client
import reference
from reference import ROOT
from support.helpers import PATIENCE

each_page = pytest.mark.parametrize("page", reference.pages(), ids=lambda page: page.name)


def read(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE)


def python_examples():
    names = ("client", "workers", "sharing", "tsql", "outbox", "schedules")
    for page in ("README.md", *(f"docs/{name}.md" for name in names)):
        for number, code in enumerate(blocks(page, "python"), 1):
            yield pytest.param(code, id=f"{page}-{number}")
    reader, *patterns = blocks("docs/patterns.md", "python")
    for number, code in enumerate(patterns, 2):
        yield pytest.param(reader + code, id=f"docs/patterns.md-{number}")


@pytest.fixture
def run(daemon, tmp_path):
    """Runs a program that has to find the daemon as a reader's would, and returns its output."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"BROKERD_DATA": str(daemon.settings.data), "PATH": path}

    def run(*command):
        done = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@each_page
def test_generated_tables_are_current(page):
    assert read(page) == reference.refreshed(read(page)), "run `make docs`"


def test_each_generated_table_is_on_one_page():
    used = [name for page in reference.pages() for name in reference.tables_in(read(page))]
    assert sorted(used) == sorted(reference.TABLES)


@pytest.mark.parametrize("code", list(python_examples()))
def test_a_python_example_prints_what_it_says(run, code):
    promised = re.findall(r"# -> (.*)", code)
    assert promised
    assert run(sys.executable, "-c", code).splitlines() == promised


def test_the_command_pages_example_shows_a_held_message_arrive(run):
    (script,) = blocks("docs/commands.md", "sh")
    output = run("sh", "-ec", script)
    assert re.search(
        r"There is no such service as 'mail'.*\"body\": \"welcome\"", output, re.DOTALL
    )


@pytest.mark.skipif(not (shutil.which("node") and shutil.which("curl")), reason="needs both")
@pytest.mark.settings(http="127.0.0.1:0")
def test_the_http_page_works_from_curl_and_node(run, daemon, tmp_path):
    script, worker = (
        blocks("docs/http.md", kind)[0].replace("127.0.0.1:4023", str(daemon.settings.http))
        for kind in ("sh", "js")
    )
    (tmp_path / "worker.mjs").write_text(worker)
    more = "brokerd send shop billing 'order 43'; node worker.mjs; brokerd receive shop"
    output = run("sh", "-ec", script + more)
    assert re.search(r'"order 42".*"committed".*order 43 committed.*"billed"', output, re.DOTALL)


def test_the_make_targets_that_the_manual_names_exist():
    text = "\n".join(map(read, reference.pages()))
    named = set(re.findall(r"(?:^|`)make (\w+)(?:`| +#)", text, re.MULTILINE))
    targets = set(re.findall(r"^(\w+):", read("Makefile"), re.MULTILINE))
    assert {"serve", "demo", "test"} <= named <= targets


def signature(name, function):
    """As the manual writes it: without `self`, annotations or `/`."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`".replace(", /", "").replace("'", '"')


def test_the_client_page_has_every_call_with_its_signature():
    calls = [(name, getattr(brokerd_client, name)) for name in ("connect", "connect_async")]
    for kind in ("Broker", "Transaction", "AsyncBroker", "AsyncTransaction"):
        calls += inspect.getmembers(getattr(brokerd_client, kind), inspect.isfunction)
    public = {signature(name, call) for name, call in calls if not name.startswith("_")}
    assert "`commit()`" in public
    assert [call for call in sorted(public) if call not in read("docs/client.md")] == []


def test_the_client_page_has_every_attribute_of_a_message():
    names = [name for name in dir(brokerd_client.Message) if not name.startswith("_")]
    assert [name for name in names if f"`{name}`" not in read("docs/client.md")] == []


@each_page
def test_links_to_headings_find_them(page):
    def anchors(target):
        headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", read(page))
    broken = [(to, at) for to, at in links if at not in anchors(page.parent / (to or page.name))]
    assert broken == []


@each_page
def test_links_to_files_find_them(page):
    links = re.findall(r"\]\(([\w./-]+)[#)]", read(page))
    assert [to for to in links if not (page.parent / to).exists()] == []


def test_the_readme_lists_every_page():
    pages = [f"docs/{page.name}" for page in ROOT.glob("docs/*.md")]
    assert [page for page in pages if f"]({page})" not in read("README.md")] == []
