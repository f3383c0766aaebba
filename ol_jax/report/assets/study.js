// What a study asks of a model: its risks, its use in a decision, its subgroups, and the effect of gaps.

const outcomeName = () => html("q", {}, html("bdi", {}, content.outcome));

function drawRisk({ risk_groups: groups }) {
  const ticks = roundTicks(0, 100 * Math.max(...groups.flatMap((own) => [own.predicted, own.observed.high])));
  const { x, y, draw } = frame("risk", 290, ticks, ticks, {
    across: "Predicted risk (%)",
    upward: "Observed rate",
    whole: "The observed rate against the predicted risk. The table below has every group.",
  });
  const places = groups.map(({ predicted, observed }) => [x(100 * predicted), y(100 * observed.value)]);
  const whisker = ({ observed }, number) =>
    stroke("whisker", places[number][0], y(100 * observed.low), places[number][0], y(100 * observed.high));
  draw(
    stroke("guide", x(0), y(0), x(ticks.at(-1)), y(ticks.at(-1))),
    svg(
      "g",
      { class: "series-0" },
      groups.map(whisker),
      svg("polyline", { class: "line", points: joined(places) }),
      places.map(([cx, cy]) => svg("circle", { class: "dot", cx, cy, r: 4 })),
    ),
  );
}

function drawDecision({ decision_curve: curve }) {
  const top = 100 * Math.max(...curve.map(({ model }) => model.high), curve[0].everyone, 0.01);
  const upward = roundTicks(-top / 8, top);
  const { x, y, draw } = frame("decision", 290, roundTicks(0, 100 * curve.at(-1).threshold), upward, {
    across: "Risk at which to act (%)",
    upward: "Net benefit",
    whole: "Net benefit against the threshold. The table below has every point.",
  });
  const points = (benefit, own = curve) =>
    own.map((each) => [x(100 * each.threshold), y(Math.max(100 * benefit(each), upward[0]))]);
  const line = (series, own) => svg("g", { class: look(series) }, svg("polyline", { class: "line", points: joined(own) }));
  const band = [...points(({ model }) => model.low), ...points(({ model }) => model.high).reverse()];
  // Acting on everyone leaves the chart where rate - (1 - rate) * odds reaches its floor.
  const [first, floor] = [curve[0], upward[0] / 100];
  const rate = first.everyone * (1 - first.threshold) + first.threshold;
  const leaving = { threshold: (rate - floor) / (1 - floor), everyone: floor };
  const inView = curve.filter(({ everyone }) => everyone > floor);
  if (inView.length < curve.length) inView.push(leaving);
  draw(
    line(1, points(() => 0)),
    line(2, points(({ everyone }) => everyone, inView)),
    svg("g", { class: look(0) }, svg("polygon", { class: "band", points: joined(band) })),
    line(0, points(({ model }) => model.value)),
  );
}

function showRiskTables({ risk_groups: groups, decision_curve: curve }) {
  const rates = groups.map((own) => [percent([100 * own.predicted]), estimate(inPercent(own.observed)), exact(own.rows)]);
  fill("risk-groups", table(["Predicted risk", "Observed rate", "Samples"], rates));
  const benefits = curve.map(({ threshold, model, everyone }) => [
    percent([100 * threshold]),
    estimate(inPercent(model)),
    percent([100 * everyone]),
  ]);
  fill("benefits", table(["Threshold", "By the model", "On everyone"], benefits));
}

const amount = ({ value, low, high }, spell = money) => [spell(value), " ", html("small", {}, `${spell(low)}–${spell(high)}`)];
const scoreOrNone = (score) => (score ? estimate(inPercent(score)) : muted("–"));

function showSubgroups({ subgroups }) {
  const rows = subgroups.map(({ column, level, rows, score, recall, cost }) => [
    [muted(named(column)), " ", named(level), " ", html("small", {}, counted(rows, "sample"))],
    scoreOrNone(score),
    ...(content.regression ? [] : [scoreOrNone(recall)]),
    amount(cost),
  ]);
  const recall = content.regression ? [] : [["Recall of ", named(content.outcome)]];
  fill("subgroups", table(["Subgroup", measure, ...recall, "Mean spend"], rows));
}

function showWeighted({ weighted: { effective_rows, cost, error, plain_cost, plain_error } }) {
  const errors = (own) => (content.regression ? amount(own, quantity) : estimate(inPercent(own)));
  const rows = [
    ["As recorded", exact(content.rows), amount(plain_cost), errors(plain_error)],
    ["If all could be had", exact(Math.round(effective_rows)), cost ? amount(cost) : "–", error ? errors(error) : "–"],
  ];
  const errorName = content.regression ? "Squared error" : "Error";
  fill("weighted", table(["Estimate", "Effective samples", "Mean spend", errorName], rows));
  fill("weighted-note", effective_rows < content.min_effective_rows && "Too few samples have all that was asked for, so the second line cannot be relied on.");
}

function showStudy({ more }) {
  byId("risk-section").hidden = byId("decision-section").hidden = !more.risk_groups.length;
  byId("subgroups-section").hidden = !more.subgroups.length;
  byId("weighted-section").hidden = !more.weighted;
  for (const place of document.querySelectorAll(".outcome")) place.replaceChildren(outcomeName());
  fill("decision-key", ["By the model", "On no one", "On everyone"].map((name, series) => html("span", { class: "unbroken" }, key(series), name)));
  if (more.risk_groups.length) showRiskTables(more);
  if (more.subgroups.length) showSubgroups(more);
  if (more.weighted) showWeighted(more);
}

function drawStudy({ more }) {
  if (!more.risk_groups.length) return;
  drawRisk(more);
  drawDecision(more);
}
