"use strict";
// Building elements. Strings only ever become text nodes, so nothing a model wrote is markup.

function build(element, classes, parts) {
  if (classes.length) element.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part === null || part === undefined || part === false) continue;
    if (typeof part !== "object" || part instanceof Node) {
      element.append(part);
      continue;
    }
    for (const [name, value] of Object.entries(part)) {
      if (typeof value === "function") element.addEventListener(name, value);
      else if (value !== false && value !== null) element.setAttribute(name, value);
    }
  }
  return element;
}

/** `h("a.tag", {href}, "text", child)`. An object holds attributes and event handlers. */
function h(selector, ...parts) {
  const [name, ...classes] = selector.split(".");
  return build(document.createElement(name), classes.filter(Boolean), parts);
}

function svg(selector, ...parts) {
  const [name, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", name), classes, parts);
}

const tag = (text, kind = "") => h(`span.tag.${kind}`, text);
const hint = (...parts) => h("p.muted.small", parts);
const empty = (text) => h("p.empty", text);
const card = (title, ...parts) => h("section.card.stack", h("h2", title), parts);

function table(heads, rows) {
  const row = (cells, name) =>
    h(
      "tr",
      cells.map((cell) => h(name, cell)),
    );
  const body = h(
    "tbody",
    rows.map((cells) => row(cells, "td")),
  );
  return h("div.scrolls", h("table", h("thead", row(heads, "th")), body));
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const most = (numbers, least) => numbers.reduce((a, b) => Math.max(a, b), least);
const clamp = (number, low, high) => Math.min(high, Math.max(low, number));
const whole = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const decimal = (number) => (number === null ? "–" : number.toFixed(1));
const signed = (number) => (number < 0 ? "−" : "+") + decimal(Math.abs(number));
const percent = (rate) => (rate === null ? "–" : `${Math.round(100 * rate)}%`);
const brief = (number) => String(Number(Number(number).toPrecision(2)));
const span = ([low, high], format = decimal) => `${format(low)} to ${format(high)}`;
const words = (name) => name.replaceAll("_", " ");

function clock(seconds) {
  if (seconds < 59.5) return `${brief(seconds)} s`;
  return seconds < 3600 ? `${decimal(seconds / 60)} min` : `${decimal(seconds / 3600)} h`;
}
