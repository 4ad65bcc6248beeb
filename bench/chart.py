"""Results as an SVG chart: a bar for each median, and a whisker from lowest to highest."""

from html import escape

from bench import targets
from bench.runner import Results
from bench.systems import OURS, TITLES

_WIDTH, _MARGIN, _LEFT, _SPAN, _ROW = 740, 16, 160, 490, 22
_OURS, _THEIRS, _INK = "#2f7ed8", "#b4bcc6", "#1f2328"


def svg(results: Results) -> str:
    y, parts = _MARGIN, []
    for target, figures in targets.measured(results):
        better = "lower" if target.is_latency else "higher"
        title = f"{target.workload}: {target.unit} ({better} is better)"
        parts.append(_text(_MARGIN, y, title, 'font-weight="bold"'))
        scale = _SPAN / max(figure["max"] for figure in figures.values())
        for name, figure in figures.items():
            y += _ROW
            low, high = (_LEFT + figure[key] * scale for key in ("min", "max"))
            parts += [
                _text(_LEFT - 8, y, TITLES[name], 'text-anchor="end"'),
                f'<rect x="{_LEFT}" y="{y}" width="{figure["median"] * scale:.1f}" height="16" '
                f'fill="{_OURS if name in OURS else _THEIRS}"/>',
                f'<path d="M{low:.1f} {y + 4}v8m0 -4H{high:.1f}m0 -4v8" stroke="{_INK}"/>',
                _text(high + 6, y, target.show(figure["median"])),
            ]
        y += _ROW + _MARGIN
    notes = [
        f"Medians of {results['runs']} runs of {results['seconds']:g} s, and their range. "
        f"Python client and server share {results['machine']['cores']} cores.",
        *(f"{TITLES[name]} was not measured." for name in results["unavailable"]),
        *(
            f"{TITLES[name]} failed {w}."
            for w, names in results["failed"].items()
            for name in names
        ),
    ]
    for note in notes:
        parts.append(_text(_MARGIN, y, note))
        y += _ROW
    height = y + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
            f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13">',
            "<title>brokerd and its peers</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _text(x: float, top: int, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{top + 13}" fill="{_INK}" {style}>{escape(words)}</text>'
