// What a visitor can do: try a prediction, and download a snapshot.

import { json, request } from "./client.js";
import { byId, element, note, number, percent, show } from "./page.js";
import { commonLevels } from "./panels.js";

// Inputs have no `name`: a field called "append" or "action" would shadow the form's own members.
const inputs = new Map();
let givesIntervals = true;

export function offerFields(status, columns) {
  givesIntervals = status.task === "regression";
  show(byId("inputs"), status.fields, (names) => {
    const typed = new Map([...inputs].map(([name, input]) => [name, input.value]));
    inputs.clear();
    return names.map((name) => {
      const column = Object.hasOwn(columns, name) ? columns[name] : {};
      const usual = column.mean == null ? commonLevels(column)[0] : +column.mean.toPrecision(3);
      inputs.set(name, element("input", { value: typed.get(name) ?? usual ?? "" }));
      return element("label", {}, name, inputs.get(name));
    });
  });
}

function describe(answer) {
  const [prediction] = answer.predictions;
  const remarks = [`version ${answer.version}`];
  if (answer.probability) remarks.unshift(`probability ${percent(answer.probability[0])}`);
  if (answer.lower?.[0] != null) {
    remarks.unshift(`90% between ${number(answer.lower[0])} and ${number(answer.upper[0])}`);
  }
  for (const kind of ["missing", "clipped"]) {
    if (answer[kind]) remarks.push(`${kind}: ${Object.keys(answer[kind]).join(", ")}`);
  }
  const text = answer.classes ? String(prediction) : number(prediction);
  return [element("strong", {}, text), note(remarks.join("; "))];
}

byId("try").addEventListener("submit", async (event) => {
  event.preventDefault();
  const row = Object.fromEntries([...inputs].map(([name, input]) => [name, input.value]));
  try {
    const answer = await json(givesIntervals ? "predict?interval=0.9" : "predict", { rows: [row] });
    byId("prediction").replaceChildren(...describe(answer));
  } catch (error) {
    byId("prediction").replaceChildren(note(error.message));
  }
});

export function offerVersions({ versions, rows }) {
  const list = byId("version");
  // The list must hold still while it is open, and once a version has been chosen.
  if (document.activeElement === list || list.value) return;
  const kept = versions.map((version, at) =>
    new Option(`${version} (${number(rows[at])} rows)`, version));
  list.replaceChildren(new Option("The one being served", ""), ...kept.toReversed());
}

byId("downloads").addEventListener("click", async ({ target }) => {
  if (!target.value) return;
  const version = byId("version").value;
  try {
    // A plain link could not carry the token.
    const reply = await request(`${version ? `snapshots/${version}` : "snapshot"}?format=${target.value}`);
    const [, download] = reply.headers.get("Content-Disposition").match(/filename="(.+)"/);
    const href = URL.createObjectURL(await reply.blob());
    element("a", { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    byId("download-note").textContent = `Downloaded ${download}.`;
  } catch (error) {
    byId("download-note").textContent = error.message;
  }
});
