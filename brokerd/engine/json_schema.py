"""A JSON Schema whose references all lead into itself, so that nothing is ever fetched."""

from typing import Any, cast

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from jsonschema_specifications import REGISTRY as METASCHEMAS
from referencing import Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

_MAX_MESSAGE = 300


class JsonSchema:
    def __init__(self, schema: Any) -> None:
        """Raises ValueError if it cannot be used."""
        if not isinstance(schema, dict | bool):
            raise ValueError("it must be a JSON object")
        names_draft = isinstance(schema, dict) and "$schema" in schema
        unknown: Any = None
        kind = validator_for(schema, default=unknown) if names_draft else Draft202012Validator
        if kind is None:
            raise ValueError("its $schema is not one of JSON Schema's drafts")
        try:
            kind.check_schema(cast(Any, schema))
            root = Resource.from_contents(schema, default_specification=DRAFT202012)
            _check_references(METASCHEMAS.resolver_with_root(root), root)
        except SchemaError as error:
            raise ValueError(f"at {error.json_path}, {error.message}") from None
        except Unresolvable as error:
            raise ValueError(
                f"nothing in it answers to the reference {error.ref!r}, and references are never "
                "fetched. Paste that schema under $defs"
            ) from None
        # Without a registry of ours, jsonschema would fetch what it lacks.
        self._validator = kind(schema, registry=METASCHEMAS)

    def find_fault(self, value: Any) -> str | None:
        if (error := best_match(self._validator.iter_errors(value))) is None:
            return None
        said = error.message  # it begins with the value, which may be long
        said = said if len(said) <= _MAX_MESSAGE else f"...{said[-_MAX_MESSAGE:]}"
        return f"at {error.json_path}, {said}"


def _check_references(resolver: Any, resource: Resource[Any]) -> None:
    if isinstance(resource.contents, dict):
        for keyword in resource.contents.keys() & {"$ref", "$dynamicRef"}:
            resolver.lookup(resource.contents[keyword])
    for part in resource.subresources():
        _check_references(resolver.in_subresource(part), part)
