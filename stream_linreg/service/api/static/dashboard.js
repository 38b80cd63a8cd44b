// Polls the API while the page is in view, and keeps the page in step.

import { offerFields, offerVersions } from "./actions.js";
import { coefficientChart, errorChart, flowChart, pairsChart } from "./charts.js";
import { json, Refusal, token } from "./client.js";
import { byId } from "./page.js";
import { showColumns, showNotices, showState, showStatus } from "./panels.js";

const POLL_MS = 1000;
const FEW_COEFFICIENTS = 6;

const drawErrors = errorChart(byId("error-chart"));
const drawPairs = pairsChart(byId("pairs-chart"));
const drawFlow = flowChart(byId("flow-chart"));
const coefficientCharts = new Map();
let drawnVersions = null;
let allCoefficients = false;

function drawCoefficients(times, coefficients) {
  const wanted = allCoefficients ? coefficients : coefficients.slice(0, FEW_COEFFICIENTS);
  const names = new Set(wanted.map(({ name }) => name));
  for (const [name, chart] of coefficientCharts) {
    if (names.has(name)) continue;
    chart.destroy();
    chart.figure.remove();
    coefficientCharts.delete(name);
  }
  for (const series of wanted) {
    if (!coefficientCharts.has(series.name)) {
      coefficientCharts.set(series.name, coefficientChart(series.name));
      byId("coefficients").append(coefficientCharts.get(series.name).figure);
    }
    coefficientCharts.get(series.name).draw(times, series);
  }
  byId("more").hidden = wanted.length === coefficients.length;
}

function drawHistory(history, status) {
  // Publishers' clocks may differ, and a chart needs its times in order.
  let last = 0;
  const times = history.created.map((text) => (last = Math.max(last, Date.parse(text) / 1000 || 0)));
  const classifies = status.task === "classification";
  const names = [classifies ? "log_loss" : "rmse", "mean_baseline_rmse", "previous_label_baseline_rmse"];
  const lines = names.map((name, place) =>
    history.errors.map((errors) => (classifies && place ? null : errors[name])));
  const drifts = status.drifts
    .filter((drift) => drift.row >= history.rows[0])
    .map((drift) => times[history.rows.findIndex((rows) => rows >= drift.row)]);
  byId("error-note").textContent =
    `${classifies ? "log loss" : "RMSE"} of rows predicted before they were learned` +
    (drifts.length ? "; dashes mark drift" : "");
  drawErrors(times, lines, drifts);
  drawPairs(history.pairs);
  drawCoefficients(times, history.coefficients);
  offerVersions(history);
}

async function refresh() {
  const status = await json("status");
  byId("login").hidden = true;
  byId("main").hidden = false;
  byId("main").classList.toggle("empty", status.version == null);
  byId("welcome").hidden = status.version != null;
  showStatus(status);
  drawFlow(status.rows_per_second, status.lag);
  const versions = `${status.version} ${status.latest_version}`;
  if (status.version == null || versions === drawnVersions) return;
  const [history, summary] = await Promise.all([json("history"), json("summary")]);
  drawnVersions = versions;
  drawHistory(history, status);
  showColumns(summary.columns);
  offerFields(status, summary.columns);
}

function askForToken() {
  byId("login").hidden = false;
  byId("main").hidden = true;
  byId("login-note").textContent = token.get() ? "That token was refused." : "";
  showState("Locked", "");
  byId("token").focus();
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
    document.body.classList.remove("offline");
  } catch (error) {
    if (error.status === 401) return askForToken();
    document.body.classList.add("offline");
    byId("main").hidden = false;
    showState("Offline", "bad");
    showNotices([["bad", error instanceof Refusal ? error.message : `No answer: ${error.message}`]]);
  }
  setTimeout(poll, POLL_MS);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  byId("login").hidden = true;
  token.set(byId("token").value);
  poll();
});
byId("more").addEventListener("click", () => {
  allCoefficients = true;
  drawnVersions = null;
});
poll();
