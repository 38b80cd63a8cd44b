// The figures, notices and tables.

import { byId, element, note, number, percent, show, table } from "./page.js";

export function showState(text, tone) {
  Object.assign(byId("state"), { textContent: text, className: `pill ${tone}` });
}

function stateOf(status) {
  if (!status.healthy) return ["Stalled", "bad"];
  if (!status.workers.some((worker) => worker.state === "running")) return ["No learner", "warn"];
  if (status.rebuilding) return ["Rebuilding", "warn"];
  return [status.rows_per_second > 0 ? "Learning" : "Waiting for rows", "good"];
}

function tilesOf(status) {
  const quality = status.task !== "classification"
    ? [
      ["Error (RMSE)", number(status.rmse), `running mean ${number(status.mean_baseline_rmse)}`],
      ["R²", number(status.r2), `overall ${number(status.overall.r2)}`],
      ["90% interval covers", percent(status.coverage["0.9"]), "of recent labels"],
    ]
    : [
      ["Log loss", number(status.log_loss), `overall ${number(status.overall.log_loss)}`],
      ["Accuracy", percent(status.accuracy), `overall ${percent(status.overall.accuracy)}`],
    ];
  const pin = `pinned; the latest is ${number(status.latest_version)}`;
  const late = status.late_labels;
  const waiting = late == null
    ? []
    : [["Waiting for a label", number(late.rows_waiting), `${number(late.joined)} joined`]];
  return [
    ["Rows learned", number(status.rows_learned), `${number(status.rows_rejected)} rejected`],
    ...waiting,
    ...quality,
    ["Rows per second", number(Math.round(status.rows_per_second)), `lag ${number(status.lag)}`],
    ["Version served", number(status.version), status.pinned ? pin : "follows the latest"],
  ];
}

export function showNotices(notices) {
  byId("notices").hidden = !notices.length;
  show(byId("notices"), notices, () =>
    notices.map(([tone, text]) => element("li", { className: tone }, text)));
}

function curlLine(label) {
  const body = JSON.stringify({ rows: [{ area: 2104, rooms: 3, [label]: 399900 }] });
  return `curl ${new URL("rows", location.href)} -d '${body.replaceAll("'", "'\\''")}'`;
}

export function showStatus(status) {
  showState(...stateOf(status));
  byId("subject").textContent = status.label == null ? "" : `predicting ${status.label}`;
  show(byId("first-rows"), status.label ?? "price", curlLine);
  const dropped = status.dropped_fields.slice(0, 10).join(", ");
  showNotices([
    ...(status.problem ? [["bad", status.problem]] : []),
    ...status.warnings.map((text) => ["warn", text]),
    ...(dropped ? [["warn", `Rare fields were dropped from over-wide batches: ${dropped}`]] : []),
    ...Object.entries(status.left_out).slice(0, 5)
      .map(([name, why]) => ["", `${name} is left out: ${why}`]),
  ]);
  show(byId("tiles"), tilesOf(status), (tiles) => tiles.map(([title, value, detail]) =>
    element("div", { className: "tile" },
      element("span", {}, title), element("strong", {}, value), element("span", {}, detail))));
  show(byId("drifts"), status.drifts, (drifts) => table(
    ["At row", "Error before", "Error after"],
    drifts.toReversed().map((drift) => [drift.row, drift.rmse_before, drift.rmse_after].map(number)),
    "No change in the stream has been seen.",
  ));
  show(byId("rejected"), status.recent_rejected, (rows) =>
    rows.length ? rows.map(rejectedRow) : note("No row has been rejected."));
}

function rejectedRow(row) {
  return element("div", { className: "rejected" },
    row.reason,
    element("code", { title: row.message }, row.message),
    element("small", {}, `${row.topic}, partition ${row.partition}, offset ${row.offset}`));
}

export const commonLevels = (column) =>
  Object.entries(column?.levels ?? {}).sort((a, b) => b[1] - a[1]).map(([level]) => level);

export function showColumns(columns) {
  const rows = Object.entries(columns).slice(0, 500).map(([name, column]) => {
    const spread = column.variance == null ? null : Math.sqrt(column.variance);
    const figures = [column.count, column.missing, column.mean, spread, column.min, column.max];
    return [name, ...figures.map(number), commonLevels(column).slice(0, 3).join(", ")];
  });
  const headings = ["Name", "Count", "Missing", "Mean", "Std. dev.", "Min", "Max", "Common levels"];
  show(byId("columns"), rows, () => table(headings, rows, "This model has no column summaries."));
}
