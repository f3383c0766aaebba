// The controls, and what they drive.

const slider = byId("slider");
const view = { scale: content.scales[0], position: content.scales[0].opening, case: 0 };

function show(change = {}) {
  const { scale, position } = Object.assign(view, change);
  const detail = scale.details[position];
  const score = scale.policies[0].scores[position];
  showControls(scale, position);
  showTiles(detail, score);
  showPolicies(scale, position);
  showPoints(scale, position);
  showSpending(detail, score);
  showTiming(detail);
  showBins(detail);
  (content.regression ? showErrors : content.matrix ? showMatrix : showHardest)(detail);
  if (!content.regression) showClasses(detail);
  if (!content.regression) showMetrics(scale, position);
  showStudy(detail);
  drawCharts();
  const before = scale === content.scales[0] ? 0 : content.scales[0].details.length;
  if (content.cases.length) showCase(view.case, before + position);
}

function drawCharts() {
  drawCurve(view.scale, view.position, (position) => show({ position }));
  drawCalibration(view.scale.details[view.position]);
  drawStudy(view.scale.details[view.position]);
}

function showControls(scale, position) {
  const limit = exact(scale.details[position].limit);
  Object.assign(slider, { max: scale.details.length - 1, value: position });
  slider.parentElement.hidden = scale.details.length === 1;
  slider.setAttribute("aria-valuetext", limit);
  fill("kind", capital(limitName(scale)));
  fill("limit", limit);
  fill(
    "ticks",
    scale.details.map((detail, number) =>
      html("span", { class: number === position ? "current" : "" }, short(detail.limit)),
    ),
  );
  fill(
    "curve-note",
    scale.kind === "budget"
      ? "No sample may cost more than the budget."
      : "Hard samples get more money and easy ones less, so as to meet the limit on average.",
    " The band is the learned policy's 95% interval.",
    content.regression && " R² is the share of the target's variance that the predictions explain.",
    content.by_auroc && " AUROC is the chance that a sample of a class is given a higher risk of it than one that is not.",
    content.balanced &&
      " Balanced accuracy is the mean of the classes' recalls, which the model was trained for.",
  );
}

function start() {
  const rows = content.source
    ? [`${counted(content.rows, "row")} of `, html("bdi", {}, content.source)]
    : `${counted(content.rows, "test row")} that it was not trained on`;
  fill(
    "about",
    "It is scored here on ",
    rows,
    `, with ${content.regression ? "a number to predict" : counted(content.classes.length, "class", "classes")} and `,
    `${counted(content.features.length, "feature")}. Buying everything costs ${price(content.total_cost)} a sample.`,
    content.max_rounds && ` It orders in sets, and waits for at most ${counted(content.max_rounds, "round")} of results.`,
  );
  document.querySelector(".measure").append(measure);
  fill(
    "kinds",
    content.scales.map((scale) =>
      radio(
        "kind",
        scale === view.scale,
        () => show({ scale, position: scale.opening }),
        " ",
        capital(scale.kind),
      ),
    ),
  );

  document.body.classList.toggle("many-classes", !content.matrix);
  fill("warning", content.warning);
  fill("calibration-note", ANSWERS.calibration.note);
  fill("confusion-title", content.regression ? "Common and rare values" : "Which classes it confuses");
  byId("warning").hidden = !content.warning;
  byId("classes-section").hidden = byId("metrics-section").hidden = content.regression;
  byId("kinds").hidden = content.scales.length === 1;
  byId("chosen-section").hidden = !content.chosen.length;
  byId("cases-section").hidden = !content.cases.length;
  byId("controls").hidden = document.querySelector("main").hidden = false;
  if (content.chosen.length) showChosen();
  byId("guarantees-section").hidden = !content.guarantees.length;
  if (content.guarantees.length) showGuarantees();
  byId("whole-section").hidden = !content.cross_validated;
  if (content.cross_validated) showCrossValidated();
  if (content.cases.length) listCases((number) => show({ case: number }));

  slider.addEventListener("input", () => show({ position: slider.valueAsNumber }));
  addEventListener("resize", drawCharts);
  show();
}

start();
