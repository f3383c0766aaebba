// Walks through one case. Its results live in this page alone, and all of them are sent at each step.

import { byId, call, fill, html, row } from "./common.js";

const UNAVAILABLE = Symbol();
const model = await call("model");
const categories = new Map(model?.features.map((feature) => [feature.name, feature.categories]));
let results = []; // Pairs of a name and a value, in the order in which they came.
let asked = null;
let budget = null;
let isWaiting = false;

const money = (amount) => amount.toLocaleString("en", { maximumSignificantDigits: 12 });
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const named = (text) => html("bdi", {}, text);

/** The text is joined by hand, as an object would move names such as "2" to the front. */
function question(results, budget) {
  // Where "unavailable" is one of a feature's categories, the word would be read as a value.
  const isListed = ([name, value]) => value === UNAVAILABLE && categories.get(name)?.includes("unavailable");
  const known = results
    .filter((result) => !isListed(result))
    .map(([name, value]) => `${JSON.stringify(name)}:${JSON.stringify(value === UNAVAILABLE ? "unavailable" : value)}`);
  const unavailable = JSON.stringify(results.filter(isListed).map(([name]) => name));
  return `{"samples":[{"known":{${known}},"unavailable":${unavailable}}],"budget":${JSON.stringify(budget)}}`;
}

/** The case changes only if the server accepts the change. */
async function step(proposed) {
  if (isWaiting || !byId("budget").reportValidity()) return;
  isWaiting = true;
  const wanted = byId("budget").value === "" ? null : byId("budget").valueAsNumber;
  const answer = await call("step", question(proposed, wanted));
  isWaiting = false;
  byId("case").hidden = false;
  if (answer) {
    [results, budget] = [proposed, wanted];
    showResults();
    showPrediction(answer.samples[0], answer.warnings ?? []);
    showOrder(answer.samples[0]);
  }
  byId("budget").value = budget ?? "";
}

function showOrder({ order, price, stopped }) {
  const isNew = asked !== order[0];
  [asked] = order;
  byId("asking").hidden = !order.length;
  byId("done").hidden = order.length > 0;
  fill("stopped", stopped);
  if (!order.length) return byId("stopped").focus();
  fill("name", named(asked));
  fill("price", price ? `costs ${money(price)}${order.length > 1 ? " in all" : ""}` : "at no further cost");
  fill("together", order.length > 1 && ["Together with ", order.slice(1).map((name, at) => [at > 0 && ", ", named(name)]), "."]);
  if (!isNew) return; // A new budget must not wipe what is being typed.
  const choices = categories.get(asked)?.map((value) => html("option", { value }, value));
  const field = choices?.length
    ? html("select", {}, html("option", { value: "" }, "Choose…"), choices)
    : html("input", { autocomplete: "off", placeholder: "Result", pattern: ".*\\S.*" });
  fill("field", Object.assign(field, { id: "value", required: true }));
  field.focus();
}

function showResults() {
  const spelled = (value) =>
    typeof value === "string" ? named(value) : html("i", { className: "muted" }, value ? "not available" : "empty");
  fill("results", results.map(([name, value]) => row(named(name), spelled(value))));
  byId("nothing").hidden = results.length > 0;
  byId("undo").disabled = byId("restart").disabled = !results.length;
}

function showPrediction(answer, warnings) {
  fill("standing", answer.order.length ? "So far" : "Prediction");
  fill("cost", money(answer.cost));
  if (model.classes) {
    const chances = new Map(Object.entries(answer.probabilities));
    const risk = (name, value) => row(named(name), html("progress", { value, ariaLabel: name }), percent(value));
    fill("prediction", named(answer.prediction));
    fill("risks", model.classes.map((name) => risk(name, chances.get(name))));
  } else {
    // Three digits of the interval's width are shown, however large the number itself is.
    const decimals = Math.min(Math.max(2 - Math.floor(Math.log10(answer.high - answer.low)), 0), 12);
    const number = (value) => value.toLocaleString("en", { maximumFractionDigits: decimals });
    const interval = `${money(100 * (model.limits.coverage ?? 0.9))}% interval`;
    fill("prediction", number(answer.prediction));
    fill("risks", row(interval, `${number(answer.low)} to ${number(answer.high)}`));
  }
  const notes = [
    answer.unusual && "A result lies far outside what training saw. Check it for a slip or another unit.",
    !answer.order.length && answer.undecided && "Undecided: this is too uncertain for the guarantee.",
    !answer.order.length && answer.set && `The guarantee's set of classes: ${answer.set.join(", ") || "none"}.`,
    ...warnings,
  ];
  fill("notes", notes.filter(Boolean).map((text) => html("p", { className: "notice" }, text)));
}

const enter = (value) => step([...results, [asked, value]]);
byId("asking").onsubmit = (event) => {
  event.preventDefault();
  enter(byId("value").value);
};
byId("empty").onclick = () => enter(null);
byId("unavailable").onclick = () => enter(UNAVAILABLE);
byId("undo").onclick = () => step(results.slice(0, -1));
byId("restart").onclick = () => step([]);
byId("budget").onchange = () => step(results);
byId("spending").onsubmit = (event) => event.preventDefault();

if (model) {
  const { budget: usual, ...others } = model.limits;
  const limits = Object.entries(others).map(([name, value]) => `${name.replace("_", " ")} ${JSON.stringify(value)}`);
  if (model.target) fill("title", "Predicting ", named(model.target));
  fill("limits", limits.length > 0 && `Also under: ${limits.join(", ")}.`);
  Object.assign(byId("budget"), { value: usual ?? "", placeholder: usual ?? "no limit" });
  step([]);
}
