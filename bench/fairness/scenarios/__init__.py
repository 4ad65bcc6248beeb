"""Every scenario, and the subjects that must each have a case."""

from collections.abc import Iterable

from bench.fairness.scenarios import backlog, definitions, functions, messaging, queries, waiting
from brokerd.admin.views import VIEWS
from brokerd.sql import views
from brokerd.sql.compile import aggregates, binder
from brokerd.sql.interpreter.builtins import BUILTINS
from brokerd.sql.syntax.expressions import XML_METHODS
from brokerd.sql.values.functions import FUNCTIONS
from brokerd_protocol.operations import READERS

SCENARIOS = [
    *messaging.SCENARIOS,
    *backlog.SCENARIOS,
    *definitions.SCENARIOS,
    *waiting.SCENARIOS,
    *functions.SCENARIOS,
    *queries.SCENARIOS,
]


def uncovered() -> set[str]:
    subjects: dict[str, Iterable[str]] = {
        "op": READERS,
        "view": VIEWS,
        "sys": views.SOURCES,
        "function": [*FUNCTIONS, *BUILTINS, *aggregates.NAMES, *binder.LAZY],
        "method": XML_METHODS,
        "sql": ["LIKE", "OPENJSON", "STRING_SPLIT", "FOR_JSON", "FOR_XML", "CAST"],
    }
    covered = {case.name.split()[0] for scenario in SCENARIOS for case in scenario.cases}
    return {f"{kind}:{name}" for kind, names in subjects.items() for name in names} - covered
