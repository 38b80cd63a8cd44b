// The charts, drawn by uPlot.

import { element, number, short } from "./page.js";

const colour = (name, alpha = "") =>
  () => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim() + alpha;

const axis = (extra) => ({
  stroke: colour("faint"),
  font: "11px system-ui, sans-serif",
  labelFont: "11px system-ui, sans-serif",
  grid: { stroke: colour("line"), width: 1 },
  ticks: { show: false },
  ...extra,
});
const numberAxis = (extra) => axis({ size: 52, values: (_, ticks) => ticks.map(short), ...extra });

function clock(seconds, step) {
  const options = step >= 86_400 ? { month: "short", day: "numeric" } : {
    hourCycle: "h23", hour: "2-digit", minute: "2-digit", second: step < 60 ? "2-digit" : undefined,
  };
  return new Date(seconds * 1000).toLocaleString("en", options);
}

const timeAxis = () => axis({
  size: 26,
  space: 85,
  grid: { show: false },
  values: (_, ticks, _axis, _space, step) =>
    ticks.map((tick) => (Number.isInteger(tick) ? clock(tick, step) : "")),
});
// uPlot would stretch a single point over years.
const timeScale = { range: (_, first, last) => [Math.min(first, last - 5), last] };
const fromZero = { range: (_, _low, high) => [0, Math.max(high * 1.1, 5)] };
const timeSeries = { label: "Time", value: (_, time) => (time == null ? "" : clock(time, 1)) };

const line = (label, name, extra) => ({
  label,
  stroke: colour(name),
  width: 1.5,
  points: { show: (plot, series) => plot.data[series].filter((value) => value != null).length === 1 },
  // Away from the cursor, the legend gives the latest value.
  value: (plot, value, series, index) => number(index == null ? plot.data[series].at(-1) : value),
  ...extra,
});

function chart(box, height, options) {
  const plot = new uPlot(
    { width: 300, height, cursor: { y: false, drag: { x: false } }, ...options },
    options.series.map(() => []),
    box,
  );
  const watcher = new ResizeObserver(() => {
    if (box.clientWidth) plot.setSize({ width: box.clientWidth, height });
  });
  watcher.observe(box);
  (plot.hooks.destroy ??= []).push(() => watcher.disconnect());
  return plot;
}

function dashed(plot, name, [x0, y0], [x1, y1]) {
  const { ctx } = plot;
  ctx.save();
  ctx.strokeStyle = colour(name)();
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash([4 * devicePixelRatio, 4 * devicePixelRatio]);
  ctx.beginPath();
  ctx.moveTo(x0, y0);
  ctx.lineTo(x1, y1);
  ctx.stroke();
  ctx.restore();
}

function logTicks(_plot, _axis, low, high) {
  const decades = Math.log10(high / low);
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power < high; power += Math.ceil(decades / 6)) {
    ticks.push(...(decades > 3 ? [1] : [1, 2, 5]).map((digit) => digit * 10 ** power));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

export function errorChart(box) {
  let driftTimes = [];
  const markDrifts = (plot) => driftTimes.forEach((time) => {
    const x = plot.valToPos(time, "x", true);
    dashed(plot, "bad", [x, plot.bbox.top], [x, plot.bbox.top + plot.bbox.height]);
  });
  const plot = chart(box, 230, {
    // On a linear scale the baselines would squash a good model's line against the axis.
    scales: { x: timeScale, y: { distr: 3, range: (_, low, high) => (low ? [low / 1.5, high * 1.5] : [1, 10]) } },
    axes: [timeAxis(), numberAxis({ splits: logTicks, filter: (_, ticks) => ticks })],
    series: [
      timeSeries,
      line("Model", "model", { width: 2.25 }),
      line("Running mean", "mean"),
      line("Previous label", "previous"),
    ],
    hooks: { draw: [markDrifts] },
  });
  return (times, lines, drifts) => {
    driftTimes = drifts;
    plot.setData([times, ...lines.map((values) => values.map((value) => value || null))]);
  };
}

export function pairsChart(box) {
  let span = [0, 1];
  const diagonal = (plot) => {
    const at = (value) => [plot.valToPos(value, "x", true), plot.valToPos(value, "y", true)];
    dashed(plot, "mean", at(span[0]), at(span[1]));
  };
  const dots = { show: true, size: 5, width: 0, space: 0, fill: colour("model", "80") };
  const plot = chart(box, 255, {
    scales: { x: { time: false, range: () => span }, y: { range: () => span } },
    axes: [
      numberAxis({ size: 26, space: 60, label: "actual", labelSize: 16 }),
      numberAxis({ label: "predicted", labelSize: 14 }),
    ],
    series: [{}, { paths: () => null, points: dots }],
    legend: { show: false },
    cursor: { show: false },
    hooks: { drawAxes: [diagonal] },
  });
  return (pairs) => {
    const sorted = pairs.toSorted((a, b) => a[0] - b[0]);
    const values = pairs.flat();
    if (values.length) span = uPlot.rangeNum(Math.min(...values), Math.max(...values), 0.05, false);
    plot.setData([sorted.map((pair) => pair[0]), sorted.map((pair) => pair[1])]);
  };
}

export function flowChart(box) {
  // A lag of less than a second's rows should look small.
  const lagRange = (plot, _low, high) => fromZero.range(plot, 0, Math.max(high, ...plot.data[1]));
  const plot = chart(box, 255, {
    scales: { x: timeScale, y: fromZero, lag: { range: lagRange } },
    axes: [
      timeAxis(),
      numberAxis({ size: 44, stroke: colour("model") }),
      numberAxis({ size: 44, stroke: colour("previous"), scale: "lag", side: 1, grid: { show: false } }),
    ],
    series: [
      timeSeries,
      line("Rows/s", "model", { fill: colour("model", "18") }),
      line("Lag", "previous", { scale: "lag" }),
    ],
  });
  const samples = [];
  return (rate, lag) => {
    if (samples.push([Date.now() / 1000, rate, lag]) > 600) samples.shift();
    plot.setData([0, 1, 2].map((column) => samples.map((sample) => sample[column])));
  };
}

// The first versions rest on a few rows, and their wide bands would flatten the rest.
function settledRange(plot) {
  const [times, values, upper, lower] = plot.data;
  const since = (share) => (_, at) => times[at] >= times[0] + share * (times.at(-1) - times[0]);
  const seen = [values.filter(since(0.05)), upper.filter(since(0.25)), lower.filter(since(0.25))]
    .flat().filter((value) => value != null);
  return seen.length ? uPlot.rangeNum(Math.min(...seen), Math.max(...seen), 0.15, true) : [0, 1];
}

export function coefficientChart(name) {
  const latest = element("span");
  const box = element("div", { className: "chart" });
  const caption = element("figcaption", {}, element("b", { title: name }, name), latest);
  const edge = { stroke: "transparent", points: { show: false } };
  const plot = chart(box, 96, {
    scales: { x: timeScale, y: { range: settledRange } },
    axes: [{ show: false }, numberAxis({ size: 50, space: 24 })],
    series: [{}, line(name, "model"), edge, edge],
    bands: [{ series: [2, 3], fill: colour("model", "30") }],
    padding: [8, 0, 8, 0],
    legend: { show: false },
    cursor: { show: false },
  });
  return {
    figure: element("figure", {}, caption, box),
    destroy: () => plot.destroy(),
    draw(times, { values, standard_errors: errors }) {
      const edgeAt = (sign) => values.map((value, at) =>
        value == null || errors[at] == null ? null : value + 2 * sign * errors[at]);
      const margin = errors.at(-1) == null ? "" : ` ± ${number(+(2 * errors.at(-1)).toPrecision(2))}`;
      latest.textContent = number(values.at(-1)) + margin;
      plot.setData([times, values, edgeAt(1), edgeAt(-1)]);
    },
  };
}
