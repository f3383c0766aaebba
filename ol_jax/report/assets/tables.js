// The figures that are tables. Each function shows one of them at the slider's position.

const limitName = (scale) => (scale.kind === "budget" ? "budget for each sample" : "mean cost of a sample");
const actionName = (number) => named(content.actions[number].name);
const inPercent = ({ value, low, high }) => [100 * value, 100 * low, 100 * high];
const nothingBought = () => html("p", {}, "Nothing is bought at this limit. Move the slider to the right.");

function showTiles(detail, score) {
  const tile = (title, value, note) =>
    html("div", {}, html("dt", {}, title), html("dd", {}, value), html("dd", {}, note));
  const scored = (title, own) =>
    tile(title, percent(own), ["95% interval ", html("span", { class: "unbroken" }, range(own))]);
  const [headline, other, last] = content.regression
    ? [
        scored(measure, score.headline),
        tile("Typical error", quantity(detail.errors.All.rmse.value), "The root of the mean squared error"),
        tile(
          "90% intervals cover",
          percent(inPercent(detail.errors.All.coverage)),
          `Their mean width is ${quantity(detail.errors.All.width)}`,
        ),
      ]
    : [
        scored(measure, score.headline),
        content.balanced
          ? scored("Accuracy", detail.accuracy)
          : scored("Balanced accuracy", detail.balanced_accuracy),
        tile(
          "Calibration error",
          threePlaces(detail.calibration_error),
          "The mean gap between certainty and accuracy",
        ),
      ];
  const share = content.total_cost ? hundredths(score.spent / content.total_cost) : 0;
  fill(
    "tiles",
    headline,
    tile(
      "Mean spend",
      money(score.spent),
      `${share}% of the full price. The dearest sample cost ${price(detail.max_cost)}`,
    ),
    score.error_cost !== null &&
      tile(
        "Mean cost of errors",
        money(score.error_cost),
        `${money(score.spent + score.error_cost)} with the spend`,
      ),
    other,
    last,
  );
}

function showPolicies(scale, position) {
  const priced = scale.policies[0].scores[position].error_cost !== null;
  const signed = (lead) => {
    const size = priced ? money(Math.abs(lead)) : onePlace(100 * Math.abs(lead));
    return (Number(size) === 0 ? "" : lead < 0 ? "−" : "+") + size;
  };
  const verdict = ({ value, low, high }) => {
    const [word, tone] = low > 0 ? ["ahead", "good"] : high < 0 ? ["behind", "bad"] : ["level", ""];
    return [
      html("span", { class: tone }, `${word}, ${signed(value)}`),
      " ",
      html("small", {}, `${signed(low)} to ${signed(high)}`),
    ];
  };
  const rows = scale.policies.map(({ name, scores }, series) => {
    const { headline, spent, lead } = scores[position];
    return [[key(series), capital(name)], estimate(headline), money(spent), lead && verdict(lead)];
  });
  fill("policies", table(["Policy", measure, "Spent", "The learned policy is"], rows, 0));
  fill(
    "policies-note",
    scale.policies.length > 1 &&
      `The lead is in ${priced ? "the cost of errors saved" : "percentage points"}, ` +
        "paired on the same rows. Level means that these rows cannot tell the two apart. ",
    scale.policies.slice(1).map(({ name }) => BASELINES[name]),
  );
}

const BASELINES = {
  "random order": "The orders predict with the same model, so only the purchases differ. ",
  "cheapest first":
    new Set(listed).size === 1 && "With equal prices, cheapest first is one arbitrary order. ",
  "fixed order": "The fixed order is the best one found for all samples alike. ",
  CEGB: "CEGB is LightGBM's cost-efficient gradient boosting. ",
};

function showPoints(scale, position) {
  const rows = scale.details.map(({ limit }, number) => [
    exact(limit),
    money(scale.policies[0].scores[number].spent),
    ...scale.policies.map(({ scores }) => estimate(scores[number].headline)),
  ]);
  if (rows.length > 1)
    rows.push(["Area under the curve", "", ...scale.policies.map(({ auacc }) => threePlaces(auacc))]);
  fill(
    "points",
    table([capital(scale.kind), "Spent", ...scale.policies.map(({ name }) => capital(name))], rows, position),
  );
}

function showMetrics(scale, position) {
  const metrics = Object.entries(content.metrics);
  const titles = metrics.map(([, [title, higherIsBetter]]) => `${title} ${higherIsBetter ? "↑" : "↓"}`);
  const rows = scale.policies.map(({ name, scores }, series) => {
    const values = metrics.map(([metric]) => scores[position].metrics[metric]);
    return [[key(series), capital(name)], ...values.map((value) => (value === null ? "–" : threePlaces(value)))];
  });
  fill("metrics", table(["Policy", ...titles], rows, 0));
}

function showSpending({ spending: { largest, others, others_spent }, mean_purchases, more }, { spent: total }) {
  if (!largest.length) return fill("spending", nothingBought());
  const [widest, empty] = [largest[0][2] || 1, new Map(Object.entries(more.empty))];
  const ifEmpty = (...cells) => ([...empty.values()].some(Boolean) ? cells : []);
  const rows = largest.map(([action, bought, spent]) => {
    const { name, cost, discounted } = content.actions[action];
    const terms = [price(cost), discounted < cost && html("small", {}, ` or ${price(discounted)}`)];
    const nothing = ifEmpty(empty.has(name) && `${hundredths(empty.get(name))}%`);
    return [actionName(action), terms, `${hundredths(bought)}%`, ...nothing, [bar(spent / widest), figure(money(spent))]];
  });
  if (others) rows.push([muted(counted(others, "other")), "", "", ...ifEmpty(""), money(others_spent)]);
  rows.push([`${onePlace(mean_purchases)} purchases`, "", "", ...ifEmpty(""), money(total)]);
  fill("spending", table(["Feature", "Price", "Samples", ...ifEmpty("Empty"), "Mean spend"], rows, rows.length - 1));
}

function showTiming({ timing: { spans, commonest, anything }, spending }) {
  fill(
    "timing-note",
    "The percentage of samples that bought a feature first, second and so on.",
    spending.others > 0 && ` These are the ${commonest.length} bought most often.`,
  );
  if (!spans.length) return fill("timing", nothingBought());
  const shaded = (share) => html("td", { class: "heat", share }, share > 0 && hundredths(share));
  const steps = spans.map(([first, last]) => heading("centre", first === last ? first : `${first}–${last}`));
  fill(
    "timing",
    table(
      ["Purchase", ...steps],
      [
        ...commonest.map(([action, shares]) => [actionName(action), ...shares.map(shaded)]),
        [
          "Any feature",
          ...anything.map((share) => html("td", { class: "heat", share: 0 }, hundredths(share))),
        ],
      ],
      commonest.length,
    ),
  );
}

function showBins({ reliability }) {
  const rows = reliability.map((bin) => [
    `${onePlace(100 * bin.certainty)}%`,
    `${onePlace(100 * bin.accuracy)}%`,
    exact(bin.rows),
  ]);
  fill("bins", table([ANSWERS.calibration.claimed, ANSWERS.calibration.found, "Samples"], rows));
}

function showMatrix({ classes }) {
  fill(
    "confusion-note",
    "Samples by their true class (down) and the answer given (across). ",
    "Recall is the share of a class that was found.",
  );
  const rows = classes.map(([truth, count, recall, , , answers]) => {
    const given = new Map(answers);
    const cells = content.classes.map((_, answer) => {
      const hits = given.get(answer) ?? 0;
      const look = { class: answer === truth ? "heat" : "heat mistake", share: Math.sqrt(hits / count) };
      return html("td", look, hits ? exact(hits) : muted("·"));
    });
    return [className(truth), ...cells, estimate(recall)];
  });
  const answers = content.classes.map((_, answer) => heading("centre", className(answer)));
  byId("confusion").style.setProperty("--classes", content.classes.length);
  fill("confusion", table(["True class", ...answers, "Recall"], rows));
}

function showHardest({ classes }) {
  const all = classes.length === content.classes_present;
  fill(
    "confusion-note",
    all ? "Every class, " : `${classes.length} of ${counted(content.classes_present, "class", "classes")}, `,
    "the hardest first. Recall is the share of a class that was found.",
  );
  const mistake = ([answer, count]) => html("span", {}, className(answer), muted(` (${exact(count)})`));
  const rows = classes.map(([truth, count, recall, , , answers]) => [
    className(truth),
    exact(count),
    estimate(recall),
    cell("text", answers.map(mistake)),
  ]);
  fill(
    "confusion",
    table(["True class", "Samples", "Recall", heading("text", "Most often taken for")], rows),
  );
}

function showClasses({ classes }) {
  const rows = classes.map(([truth, count, recall, precision, area, , risk]) => [
    className(truth),
    exact(count),
    estimate(recall),
    precision ? estimate(precision) : muted("never given"),
    area !== null && threePlaces(area),
    risk && percent([100 * risk.predicted]),
    risk && percent([100 * risk.observed]),
    risk && risk.slope !== null && risk.slope.toFixed(2),
  ]);
  const risks = ["Mean risk", "Observed rate", "Calibration slope"];
  fill("classes", table(["Class", "Samples", "Recall", "Precision", "PR-AUC", ...risks], rows));
}

function showErrors({ errors }) {
  fill(
    "confusion-note",
    "Rare values are those in the sparsest ranges, which hold up to a tenth of the training rows. ",
    "A negative bias means that predictions are too low.",
  );
  const row = (title, show) => [title, ...Object.values(errors).map(show)];
  const rows = [
    row("Samples", (part) => exact(part.rows)),
    row("Root mean squared error", (part) => quantity(part.rmse.value)),
    row("Mean absolute error", (part) => quantity(part.mae)),
    row("Bias", (part) => quantity(part.bias)),
    row("90% intervals cover", (part) => percent(inPercent(part.coverage))),
    row("Their mean width", (part) => quantity(part.width)),
  ];
  fill("confusion", table(["True values", ...Object.keys(errors)], rows));
}

function showGuarantees() {
  const percent = (share) => `${+(100 * share).toPrecision(6)}%`;
  const row = (own) => [
    named(own.measure),
    `${own.is_upper ? "At most" : "At least"} ${percent(own.bound)}`,
    own.assurance === null ? "On average" : percent(own.assurance),
    own.outcome && estimate(own.outcome),
    money(own.spent),
    own.remark,
  ];
  const headings = ["Measure", "Bound", "Assurance", "These rows", "Mean spend", "Remark"];
  fill("guarantees", table(headings, content.guarantees.map(row)));
}

function showCrossValidated() {
  const { rows, limits, scores } = content.cross_validated;
  const row = (score, place) => [money(limits[place]), money(score.spent), estimate(score.headline)];
  fill("whole", table(["Budget", "Mean spend", `${measure} on ${rows.toLocaleString("en")} rows`], scores.map(row)));
}

function showChosen() {
  const row = (title, show) => [title, ...content.chosen.map(show)];
  const recall = (_, number) =>
    row(["Recall of ", className(number)], (point) => point.recall[number] && estimate(point.recall[number]));
  fill(
    "chosen",
    table(
      ["Measure", "Validation rows", "These rows"],
      [
        row("Mean spend", (point) => money(point.spent)),
        ...(content.chosen[0].error_cost === null
          ? []
          : [row("Mean cost of errors", (point) => money(point.error_cost))]),
        row("Accuracy", (point) => estimate(point.accuracy)),
        ...content.classes.map(recall),
      ],
    ),
  );
}
