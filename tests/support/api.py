"""Calls to the HTTP API. Each call and answer is held to the daemon's own OpenAPI document."""

import json
import re
from urllib.parse import urlencode

from jsonschema import Draft202012Validator, FormatChecker

from support.web import fetch


class Api:
    def __init__(self, address, token):
        self.address, self.token = address, token
        self.document = fetch(address, "/openapi.json").json

    def __call__(self, path, body="", status=200, headers=None, **query):
        """The keyword `source` stands for the parameter `from`."""
        query = {"from" if name == "source" else name: value for name, value in query.items()}
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {})
        answer = fetch(self.address, f"/v1/{path}?{urlencode(query, True)}", body, **headers)
        assert answer.status == status, answer.text
        operation = self.document["paths"][re.sub(r"leases/\w+", "leases/{id}", f"/v1/{path}")][
            "post"
        ]
        response = operation["responses"][str(status)]
        if "$ref" in response:
            response = self.document["components"]["responses"][str(status)]
        self._check(response["content"], answer.json)
        if status == 200:
            assert query.keys() <= {one["name"] for one in operation["parameters"]}
            if path.startswith("leases") and isinstance(body, dict):
                self._check(operation["requestBody"]["content"], body)
        return answer.json

    def end(self, leased, verb="commit", status=200, **body):
        return self(f"leases/{leased['lease']}/{verb}", body, status)

    def _check(self, content, value):
        """An answer may have no field that the document lacks."""
        components = json.loads(json.dumps(self.document["components"]))
        for schema in components["schemas"].values():
            schema["additionalProperties"] = False
        schema = content["application/json"]["schema"] | {"components": components}
        Draft202012Validator(schema, format_checker=FormatChecker()).validate(value)
