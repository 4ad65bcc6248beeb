// Line charts over time. A series' key names both its figure and its colour.

import { h, svg } from "./dom.js";
import { WINDOW } from "./figures.js";
import { card, number } from "./parts.js";

const SHORTEST = 30 * 1000;
const compact = new Intl.NumberFormat("en", { notation: "compact" });

function scales(points, keys) {
  const end = points.at(-1)?.at ?? Date.now();
  const length = Math.min(WINDOW, Math.max(SHORTEST, end - (points[0]?.at ?? end)));
  const most = Math.max(4, ...points.flatMap((point) => keys.map((key) => point[key] ?? 0)));
  const power = 10 ** Math.floor(Math.log10(most));
  const top = [1, 2, 4, 6, 8, 10].find((step) => step * power >= most) * power;
  return { end, length, top };
}

function lines(points, keys, { end, length, top }, [left, high, width, height]) {
  return keys.map((key) => {
    const places = points
      .filter((point) => point[key] != null)
      .map((point) => [
        left + width * (1 - (end - point.at) / length),
        high + height * (1 - point[key] / top),
      ]);
    if (!places.length) return null;
    const path = `M${places.join("L")}`;
    return svg(
      "g",
      { class: `series ${key}` },
      svg("path", { class: "area", d: `${path}V${high + height}H${places[0][0]}Z` }),
      svg("path", { class: "line", d: path }),
      svg("circle", { cx: places.at(-1)[0], cy: places.at(-1)[1], r: 2.5 }),
    );
  });
}

export function sparkline(points, keys) {
  return svg(
    "svg",
    { class: "spark", viewBox: "0 0 110 26", "aria-hidden": true },
    lines(points, keys, scales(points, keys), [1, 3, 105, 20]),
  );
}

/** `series` maps each key to its label. */
export function chart(title, points, series) {
  const keys = Object.keys(series);
  const scale = scales(points, keys);
  const [left, high, width, height] = [40, 8, 532, 116];
  const grid = [0, 0.5, 1].map((part) => {
    const y = high + height * (1 - part);
    return [
      svg("line", { x1: left, x2: left + width, y1: y, y2: y }),
      svg(
        "text",
        { x: left - 8, y: y + 4, "text-anchor": "end" },
        compact.format(scale.top * part),
      ),
    ];
  });
  const times = ["start", "middle", "end"].map((anchor, index) =>
    svg(
      "text",
      { x: left + (width * index) / 2, y: 144, "text-anchor": anchor },
      new Date(scale.end - scale.length * (1 - index / 2)).toLocaleTimeString(),
    ),
  );
  const legend = keys.map((key) =>
    h(
      "span",
      { class: `legend ${key}` },
      series[key],
      " ",
      h("b", {}, number(points.at(-1)?.[key]) ?? "–"),
    ),
  );
  return card(
    title,
    legend,
    svg(
      "svg",
      { class: "chart", viewBox: "0 0 580 150", role: "img", "aria-label": title },
      grid,
      times,
      lines(points, keys, scale, [left, high, width, height]),
    ),
  );
}
