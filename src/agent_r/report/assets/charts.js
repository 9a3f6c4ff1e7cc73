// Charts. Each series has a shape and a dash as well as a colour.

const CHART = { width: 460, height: 200, left: 40, right: 14, top: 12, bottom: 26 };
const SHAPES = ["●", "■", "▲", "◆", "▼", "★"];

function frame(title, top, ticks) {
  const bottom = CHART.height - CHART.bottom;
  const y = (value) => bottom - (value / top) * (bottom - CHART.top);
  const x = (share) => CHART.left + share * (CHART.width - CHART.left - CHART.right);
  const grid = [0, 0.25, 0.5, 0.75, 1].map((share) => [
    svg("line.grid", { x1: x(0), x2: x(1), y1: y(share * top), y2: y(share * top) }),
    svg(
      "text",
      { x: x(0) - 6, y: y(share * top) + 4, "text-anchor": "end" },
      +(share * top).toPrecision(3),
    ),
  ]);
  const labels = ticks.map(([share, text]) =>
    svg(
      "text",
      { x: x(share), y: bottom + 17, "text-anchor": share === 1 ? "end" : "middle" },
      text,
    ),
  );
  const viewBox = `0 0 ${CHART.width} ${CHART.height}`;
  return {
    x,
    y,
    chart: svg("svg.chart", { viewBox, role: "img", "aria-label": title }, grid, labels),
  };
}

/** Each series has a `name`, and `points` of {at, score, interval}; `at` counts along `steps`. */
function scoreChart(title, steps, series) {
  const every = Math.ceil(steps.length / 5);
  const fits = Math.floor((60 * every) / steps.length);
  const ticks = steps.map((step, at) => [
    (at + 0.5) / steps.length,
    step.length > fits ? `${step.slice(0, fits - 1)}…` : step,
  ]);
  const { x, y, chart } = frame(
    title,
    100,
    ticks.filter((_, at) => at % every === 0),
  );
  series.forEach(({ name, points }, index) => {
    const shift = (index - (series.length - 1) / 2) * 14;
    const across = (point) => x((point.at + 0.5) / steps.length) + shift;
    const trend = points.map((point) => `${across(point)},${y(point.score)}`).join(" ");
    const marks = points.map((point) => {
      const [low, high] = point.interval.map(y);
      const side = shift < 0 ? { dx: -9, "text-anchor": "end" } : { dx: 9 };
      const at = { x: across(point), y: y(point.score) };
      return svg(
        "g",
        svg("title", `${name}: ${decimal(point.score)} (${span(point.interval)})`),
        svg("path.stroke", { d: `M${at.x - 3},${low}h6m-3,0V${high}m-3,0h6` }),
        svg("text.point", at, { dy: 4.5, "text-anchor": "middle" }, SHAPES[index % SHAPES.length]),
        series.length < 3 &&
          every === 1 &&
          svg("text.figure", at, side, { dy: -4 }, decimal(point.score)),
      );
    });
    chart.append(
      svg(`g.series-${index % 3}`, svg("polyline.stroke.trend", { points: trend }), marks),
    );
  });
  const key = series.map(({ name }, index) =>
    h("span", h(`span.series-${index % 3}`, SHAPES[index % SHAPES.length]), ` ${name}`),
  );
  return h("div", h("div.row.legend", h("b", title), key), chart);
}

/** `points` are [update, loss]. */
function lossChart(title, points) {
  const last = points.at(-1)[0];
  const highest = most(
    points.map(([, loss]) => loss),
    1e-6,
  );
  const tops = [1, 2, 4, 6, 8, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(highest)));
  const ticks = [
    [0, "0"],
    [1, counted(last, "update")],
  ];
  const { x, y, chart } = frame(
    title,
    tops.find((top) => top >= highest),
    ticks,
  );
  const line = points.map(([update, loss]) => `${x(update / last)},${y(loss)}`).join(" ");
  const end = svg("circle", { cx: x(1), cy: y(points.at(-1)[1]), r: 3, fill: "currentColor" });
  chart.append(svg("g.series-0", svg("polyline.stroke", { points: line }), end));
  return chart;
}

/** Rows of {label, value}, with an optional `text` for the value and `kind` for the bar. */
function bars(rows) {
  const longest = most(
    rows.map((row) => row.value),
    1e-9,
  );
  const cells = rows.map(({ label, value, text, kind = "" }) => {
    const bar = h(`div.bar.${kind}`);
    bar.style.width = `max(${(100 * value) / longest}%, ${value ? 2 : 0}px)`;
    return [h("span", label), h("div", bar), h("span", text ?? whole(value))];
  });
  return h("div.bars", cells);
}
