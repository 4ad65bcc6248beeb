"""Results as Markdown."""

from collections.abc import Iterable

from bench import jobs, targets
from bench.runner import Results
from bench.systems import TITLES
from brokerd.bench import SPEED_WORKLOADS


def markdown(results: Results) -> str:
    machine = results["machine"]
    parts = [
        "# brokerd and its peers",
        f"{results['date']}; {machine['system']}, with {machine['cores']} cores for server and "
        f"client together; Python {machine['python']}; brokerd's {results['build']} build; "
        f"{machine['sqlite_commits_per_second']['median']:,.0f} durable SQLite commits a second. "
        f"Medians of {results['runs']} interleaved runs of {results['seconds']:g} s, with the "
        "lowest and highest in brackets.",
        _figures(results, SPEED_WORKLOADS),
        "## End to end",
        _figures(results, jobs.WORKLOADS),
        "## Against the best peer",
        _verdicts(results),
        "## CPU per message",
        "Microseconds, as server + client. A request or a dialog counts as two messages.",
        _cpu(results),
        "## Systems",
        "\n".join(_notes(results)),
    ]
    return "\n\n".join(parts) + "\n"


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def _gap(results: Results, workload: str, name: str) -> str:
    return "failed" if name in results["failed"].get(workload, ()) else "-"


def _figures(results: Results, workloads: tuple[str, ...]) -> str:
    head, rows = ["System"], {name: [TITLES[name]] for name in results["versions"]}
    for target, figures in targets.measured(results):
        if target.workload not in workloads:
            continue
        head.append(f"{target.workload}, {target.unit}")
        for name, row in rows.items():
            if name in figures:
                median, low, high = (
                    target.show(figures[name][k]) for k in ("median", "min", "max")
                )
                row.append(f"{median} ({low} to {high})")
            else:
                row.append(_gap(results, target.workload, name))
    shown = [row for row in rows.values() if set(row[1:]) - {"-"}]
    return _table(head, shown) if shown else "Nothing was measured."


def _verdicts(results: Results) -> str:
    rows = [
        [
            f"{verdict['workload']}, {verdict['unit']}",
            TITLES[verdict["system"]],
            TITLES[verdict["best_peer"]],
            f"{verdict['ratio']:.2f}",
            verdict["target"],
            "yes" if verdict["is_met"] else "no",
        ]
        for verdict in results["targets"]
    ]
    head = ["Workload", "System", "Best peer", "Ratio", "Target", "Met"]
    return _table(head, rows) if rows else "No workload ran on both brokerd and a peer."


def _cpu(results: Results) -> str:
    def cell(workload: str, name: str) -> str:
        figures = results["workloads"][workload].get(name)
        if figures is None:
            return _gap(results, workload, name)
        sides = (figures[f"{side}_cpu_us"]["median"] for side in ("server", "client"))
        return " + ".join(f"{cpu:,.{int(cpu < 100)}f}" for cpu in sides)

    workloads = list(results["workloads"])
    rows = ([TITLES[name], *(cell(w, name) for w in workloads)] for name in results["versions"])
    return _table(["System", *workloads], rows)


def _notes(results: Results) -> Iterable[str]:
    for name, versions in results["versions"].items():
        yield f"- {TITLES[name]}: {', '.join(f'{part} {v}' for part, v in versions.items())}"
    for name, reason in results["unavailable"].items():
        yield f"- {TITLES[name]} was not measured: {reason}"
    for workload, failures in results["failed"].items():
        for name, reason in failures.items():
            yield f"- {TITLES[name]} failed {workload}: {reason}"
