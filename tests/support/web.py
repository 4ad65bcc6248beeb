"""Plain HTTP requests to a daemon of the test's own."""

import json
from http.client import HTTPConnection
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from brokerd_client.address import parse
from support.helpers import PATIENCE

ANY_PORT = "127.0.0.1:0"


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def fetch(address, path, body=None, **headers):
    connection = HTTPConnection(*address, timeout=PATIENCE)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if isinstance(body, dict):
        body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
    try:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return Answer(response.status, dict(response.headers), response.read().decode())
    finally:
        connection.close()


def credentials(daemon, user="admin", password=None):
    return {"user": user, "password": password or parse(daemon.url).secret, "database": "master"}


def log_in(daemon, *who):
    """Returns a function that calls the console's API as that user."""
    answer = fetch(daemon.settings.http, "/api/login", credentials(daemon, *who))
    assert answer.status == 200, answer.text
    bearer = f"Bearer {answer.json['token']}"

    def call(path, body=None, **headers):
        return fetch(daemon.settings.http, f"/api/{path}", body, Authorization=bearer, **headers)

    return call


def scrape(daemon):
    """Each reading, by its name and the values of its labels in the order of their names."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(fetch(daemon.settings.http, "/metrics").text)
        for sample in family.samples
    }
