// Sample cases. The same rows stay under every limit, so that one can be followed along the slider.

function listCases(choose) {
  const { kind, details, opening } = content.scales[0];
  fill(
    "cases-note",
    `Drawn at random from ${ANSWERS.drawnFrom} at a ${kind} of ${exact(details[opening].limit)}, for `,
    ANSWERS.drawnFor(),
    ", so mistakes may be far more common here than overall. Move the slider to see the same case with more or less money.",
    content.balanced &&
      " The model weighs each class alike, so it may answer with a rare class that is not the most probable.",
  );
  fill(
    "cases-notice",
    html("strong", {}, "These are real ", content.source ? "rows" : "test rows"),
    ", with their ids, values and labels. Share the page as you would the data.",
  );
  fill(
    "case-list",
    content.cases.map(({ id, truth }, number) =>
      radio(
        "case",
        number === 0,
        () => choose(number),
        html("span", {}, muted(`${capital(ANSWERS.noun)} `), named(ANSWERS.truth(truth))),
        muted("row ", named(id)),
        html("span", {}),
      ),
    ),
  );
}

/** `outcome` counts the slider's positions through every scale. */
function showCase(number, outcome) {
  content.cases.forEach(({ truth, outcomes }, each) => {
    byId("case-list").children[each].lastChild.replaceWith(ANSWERS.mark(outcomes[outcome].at(-1), truth));
  });

  const { id, truth, values, at_first, routes, outcomes } = content.cases[number];
  const [route, purchases, cost, atLast] = outcomes[outcome];
  const steps = routes[route].slice(0, purchases);
  const value = (feature) =>
    cell("text", values[feature] === null ? muted("missing") : named(values[feature]));
  const part = (...title) => [html("span", { class: "part" }, title)];
  const parts = (features, size) => [
    ...features.map((feature) => [part(named(content.features[feature])), value(feature), "", "", ""]),
    ...(size > features.length ? [[part(`and ${exact(size - features.length)} more`), "", "", "", ""]] : []),
  ];
  const opinion = (own) => ANSWERS.cells(own, truth);
  const purchase = ([action, paid, after], step) => {
    const { name, size, features } = content.actions[action];
    const single = size === 1 && name === content.features[features[0]];
    const row = [
      [muted(`${step + 1}. `), named(name)],
      single ? value(features[0]) : "",
      price(paid),
      ...opinion(after),
    ];
    return single ? [row] : [row, ...parts(features, size)];
  };

  const rows = [
    [muted(content.free_count ? "Free at the start" : "At the start"), "", "", ...opinion(at_first)],
    ...parts(content.free, content.free_count),
    ...steps.flatMap(purchase),
  ];
  if (purchases > steps.length) {
    const rest = steps.reduce((left, [, paid]) => left - paid, cost);
    rows.push([muted(`${exact(purchases - steps.length)} more`), "", price(rest), ...opinion(atLast)]);
  }

  fill(
    "case-title",
    "Row ",
    html("bdi", {}, id),
    muted(`, whose true ${ANSWERS.noun} is `),
    html("bdi", {}, ANSWERS.truth(truth)),
  );
  fill(
    "case-summary",
    `After ${counted(purchases, "purchase")} costing ${price(cost)}, it answers `,
    ANSWERS.said(atLast),
    ANSWERS.mark(atLast, truth),
  );
  fill(
    "case-steps",
    table(["Feature", heading("text", "Value"), "Price", ...ANSWERS.headings()], rows),
  );
}
