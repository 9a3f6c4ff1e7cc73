// Drawing a tree. Only what is on screen is drawn.

const VALUE_SHADES = 10;
const LINE_HEIGHT = 12;

function treePalette() {
  const style = getComputedStyle(document.documentElement);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const channels = (name) =>
    read(name)
      .match(/\w\w/g)
      .map((pair) => parseInt(pair, 16));
  const stops = ["value-0", "value-50", "value-100"].map(channels);
  const shades = Array.from({ length: VALUE_SHADES + 1 }, (_, shade) => {
    const along = (2 * shade) / VALUE_SHADES;
    const from = Math.min(1, Math.floor(along));
    return `rgb(${stops[from].map((low, at) => Math.round(low + (stops[from + 1][at] - low) * (along - from)))})`;
  });
  const names = ["page", "edge", "text", "muted", "good", "bad", "sans"];
  return { shades, ...Object.fromEntries(names.map((name) => [name, read(name)])) };
}

function markOf({ turn, won }) {
  return won ? "won" : turn?.outcome.fatal ? "fatal" : turn?.outcome.refused ? "refused" : "plain";
}

/** Corners round the origin, by mark: [how many, the radius of even ones, of odd ones, the turn]. */
const CORNERS = Object.fromEntries(
  Object.entries({ won: [10, 1.7, 0.75, -Math.PI / 2], fatal: [4, 1.45, 1.45, 0] }).map(
    ([mark, [count, even, odd, turn]]) => [
      mark,
      Array.from({ length: count }, (_, at) => {
        const [angle, radius] = [turn + (2 * Math.PI * at) / count, at % 2 ? odd : even];
        return [radius * Math.cos(angle), radius * Math.sin(angle)];
      }),
    ],
  ),
);

function traceMark(pen, mark, x, y, radius) {
  if (mark === "refused") {
    for (const slope of [0.8, -0.8]) {
      pen.moveTo(x - 0.8 * radius, y - slope * radius);
      pen.lineTo(x + 0.8 * radius, y + slope * radius);
    }
  } else if (mark === "plain") {
    pen.moveTo(x + radius, y);
    pen.arc(x, y, radius, 0, 2 * Math.PI);
  } else {
    CORNERS[mark].forEach(([across, down], at) =>
      pen[at ? "lineTo" : "moveTo"](x + across * radius, y + down * radius),
    );
    pen.closePath();
  }
}

/** At most `height` lines, each about `room` wide. */
function wrapped(pen, text, room, height) {
  let rest = text.slice(0, 200).replace(/\s+/g, " ");
  const fits = Math.floor((rest.length * room) / pen.measureText(rest).width);
  const lines = [];
  while (rest.length > fits && lines.length < height - 1) {
    const space = rest.lastIndexOf(" ", fits);
    lines.push(rest.slice(0, space > 0 ? space : fits));
    rest = rest.slice(lines.at(-1).length).trimStart();
  }
  return [...lines, rest.length > fits ? `${rest.slice(0, fits - 1)}…` : rest];
}

/** `view` has the canvas's size, the root column's `left`, the first row's `top`, and the spacing. */
function paintTree(pen, { nodes, places, selected, view, palette }) {
  const x = (id) => view.left + places[id].column * view.column;
  const y = (id) => view.top + places[id].row * view.row;
  const radius = clamp(Math.min(view.row, view.column) * 0.3, 1.6, 6);
  const bend = Math.min(28, view.column * 0.22);
  const path = pathTo(nodes, selected);
  const shown = [...nodes.keys()].filter((id) => {
    const from = nodes[id].parent ?? id;
    const [high, low] = [Math.min(y(id), y(from)), Math.max(y(id), y(from))];
    return x(id) > -20 && x(from) < view.width + 20 && low > -20 && high < view.height + 20;
  });

  function edges(ids, colour, width) {
    Object.assign(pen, { strokeStyle: colour, lineWidth: width });
    for (const id of ids.filter(Boolean)) {
      const [left, from] = [x(nodes[id].parent), y(nodes[id].parent)];
      pen.beginPath();
      pen.moveTo(left, from);
      pen.bezierCurveTo(left + bend * 0.7, from, left + bend * 0.2, y(id), left + bend, y(id));
      pen.lineTo(x(id), y(id));
      pen.stroke();
    }
  }

  function mark(shape, id, size, outline, fill) {
    pen.beginPath();
    traceMark(pen, shape, x(id), y(id), size);
    Object.assign(pen, { strokeStyle: outline, lineWidth: fill || radius <= 3 ? 1 : 2 });
    if (fill) Object.assign(pen, { fillStyle: fill }).fill();
    pen.stroke();
  }

  function marks(ids) {
    for (const id of ids) {
      const [shape, { value }] = [markOf(nodes[id]), nodes[id]];
      const shade =
        value === null
          ? palette.page
          : palette.shades[Math.round(clamp(value, 0, 1) * VALUE_SHADES)];
      if (radius < 2.5 && shape !== "won" && shape !== "fatal") {
        pen.fillStyle = value === null ? palette.edge : shade; // too small for a shape to be seen
        pen.fillRect(x(id) - 2, y(id) - 2, 4, 4);
      } else if (shape === "plain") mark(shape, id, radius, palette.muted, shade);
      else if (shape === "won") mark(shape, id, Math.max(radius, 3), palette.good, shade);
      else if (shape === "fatal") mark(shape, id, Math.max(radius, 3), palette.text, shade);
      else if (value === null) mark(shape, id, radius, palette.bad);
      else {
        mark("plain", id, radius * 1.15, palette.muted, shade);
        mark(shape, id, radius * 0.65, value > 0.7 ? palette.page : palette.text);
      }
    }
  }

  function labels(ids) {
    const room = view.column - bend - radius;
    const height = clamp(Math.floor((view.row - 10) / LINE_HEIGHT), 1, 4);
    pen.font = `11px ${palette.sans}`;
    for (const id of ids.filter(Boolean)) {
      const onPath = path.includes(id);
      pen.fillStyle =
        markOf(nodes[id]) === "refused" ? palette.bad : onPath ? palette.text : palette.muted;
      const lines = wrapped(pen, nodes[id].turn.action, room, height);
      lines.forEach((line, at) => {
        pen.fillText(
          line,
          x(id) - view.column + bend - 2,
          y(id) - 5 - LINE_HEIGHT * (lines.length - 1 - at),
          room,
        );
      });
    }
  }

  pen.clearRect(0, 0, view.width, view.height);
  edges(
    shown.filter((id) => !places[id].leadsToWin),
    palette.edge,
    1,
  );
  edges(
    shown.filter((id) => places[id].leadsToWin),
    palette.good,
    radius > 3 ? 2 : 1,
  );
  edges(path, palette.text, 2.4);
  marks(shown);
  if (view.row >= 17 && view.column >= 70) labels(shown);
  Object.assign(pen, { strokeStyle: palette.text, lineWidth: 2 });
  pen.beginPath();
  pen.arc(x(selected), y(selected), radius + 6, 0, 2 * Math.PI);
  pen.stroke();
}
