// Building the page. Everything from the server is added as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const note = (text) => element("p", { className: "note" }, text);

export function table(headings, rows, whenEmpty) {
  if (!rows.length) return note(whenEmpty);
  const line = (tag, cells) =>
    element("tr", {}, ...cells.map((cell) => element(tag, { title: cell }, cell)));
  return element("table", {}, line("th", headings), ...rows.map((row) => line("td", row)));
}

const shown = new WeakMap();

// Leaves a box alone while its data is unchanged, so that its text can be selected.
export function show(box, data, build) {
  const key = JSON.stringify(data);
  if (shown.get(box) === key) return;
  shown.set(box, key);
  box.replaceChildren(...[build(data)].flat());
}

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

export function number(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return value.toExponential(2);
  return (size >= 1000 ? whole : digits).format(value);
}

export function short(value) {
  const size = Math.abs(value);
  return size >= 1000 && size < 1e15 ? compact.format(value) : number(value);
}

export const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(1)}%`);
