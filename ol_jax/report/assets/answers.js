// How answers are told: as classes, or as numbers with intervals.

const marked = (right, yes, no) => html("span", { class: right ? "good" : "bad" }, right ? yes : no);

const CLASSES = {
  noun: "class",
  truth: (number) => content.classes[number],
  mark: ([answer], truth) => marked(answer === truth, "✓ right", "✗ wrong"),
  said: ([answer, certainty]) => [
    html("strong", {}, html("bdi", {}, content.classes[answer])),
    `, ${chance(certainty)} certain. `,
  ],
  headings: () => ["Belief in the true class", heading("text", "Answer so far")],
  cells: ([answer, certainty, inTruth], truth) => [
    [bar(inTruth), figure(chance(inTruth))],
    cell(
      "text",
      html("span", { class: answer === truth ? "" : "bad" }, className(answer)),
      muted(` (${chance(certainty)})`),
    ),
  ],
  drawnFrom: "the right and the wrong answers",
  drawnFor() {
    const classes = new Set(content.cases.map(({ truth }) => truth)).size;
    return classes < content.classes_present ? `the ${classes} most frequent classes` : "each class";
  },
  calibration: {
    claimed: "Certainty",
    found: "Right answers",
    note:
      "Samples grouped by the probability given to their answer. On the diagonal, it is right as often as it " +
      "expects to be. A larger dot holds more samples.",
  },
};

const covers = ([, low, high], truth) => low <= truth && truth <= high;
const between = ([, low, high]) => `${quantity(low)} to ${quantity(high)}`;

const NUMBERS = {
  noun: "value",
  truth: quantity,
  mark: (guess, truth) => marked(covers(guess, truth), "✓ within", "✗ outside"),
  said: (guess) => [html("strong", {}, quantity(guess[0])), `, with a 90% interval of ${between(guess)}. `],
  headings: () => ["Answer so far", "90% interval"],
  cells: (guess, truth) => [
    quantity(guess[0]),
    html("span", { class: covers(guess, truth) ? "" : "bad" }, between(guess)),
  ],
  drawnFrom: "the values within and outside their intervals",
  drawnFor: () => "common and for rare values",
  calibration: {
    claimed: "Level of the interval",
    found: "Values covered",
    note: "On the diagonal, an interval holds the true value as often as its level says.",
  },
};

const ANSWERS = content.regression ? NUMBERS : CLASSES;
