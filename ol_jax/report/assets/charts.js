// The two charts, drawn at the width that they have, so that their text keeps its size.

const MARGIN = { left: 62, right: 14, top: 10, bottom: 44 };
const FEW_SAMPLES = 10;

const linear = (from, to, start, end) => (value) =>
  from === to ? (start + end) / 2 : start + ((value - from) / (to - from)) * (end - start);
const joined = (points) => points.map((point) => point.join(",")).join(" ");
const stroke = (classes, x1, y1, x2, y2) => svg("line", { class: classes, x1, y1, x2, y2 });
const label = (x, y, anchor, text, more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, text);

/** Round percentages that enclose `low` to `high`. */
function roundTicks(low, high) {
  const step = [1, 2, 5, 10, 20].find((each) => high - low <= 6 * each) ?? 10 ** Math.ceil(Math.log10((high - low) / 6));
  const first = Math.min(Math.floor(low / step), 100 / step - 1);
  const count = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length: count }, (_, number) => (first + number) * step);
}

/** Axes with percent upward. `warp` spaces the values across, and ticks that would collide are left out. */
function frame(id, height, across, upward, titles, warp = (value) => value) {
  const width = byId(id).clientWidth;
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const placed = linear(warp(across[0]), warp(across.at(-1)), MARGIN.left + 6, right);
  const x = (value) => placed(warp(value));
  const y = linear(upward[0], upward.at(-1), bottom, MARGIN.top);
  const room = (value) => 4 * short(value).length + 5;
  const fits = (value) => (other) => Math.abs(x(other) - x(value)) >= room(other) + room(value);
  const spaced = [across[0], ...[...across].reverse()].reduce(
    (kept, value) => (kept.every(fits(value)) ? [...kept, value] : kept),
    [],
  );
  const axes = [
    upward.map((value) => [
      stroke("grid", MARGIN.left, y(value), right, y(value)),
      label(MARGIN.left - 6, y(value) + 4, "end", `${value}%`),
    ]),
    spaced.map((value) => label(x(value), bottom + 18, "middle", short(value))),
    label((MARGIN.left + right) / 2, height - 4, "middle", titles.across),
    label(-(MARGIN.top + bottom) / 2, 11, "middle", titles.upward, { transform: "rotate(-90)" }),
  ];
  const draw = (...marks) =>
    fill(
      id,
      svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": titles.whole }, axes, marks),
    );
  return { x, y, bottom, draw };
}

// Five colours, then the same four of the baselines under other dashes.
const look = (series) => `series-${series && 1 + ((series - 1) % 4)} lap-${Math.ceil(series / 4)}`;

const key = (series) =>
  svg(
    "svg",
    { class: `key ${look(series)}`, width: 24, height: 8, "aria-hidden": true },
    stroke("line", 0, 4, 24, 4),
  );

function drawCurve(scale, position, moveTo) {
  const limits = scale.details.map((detail) => detail.limit);
  const least = limits.find((limit) => limit > 0);
  const logarithmic = limits.at(-1) > 99 * least;
  const scores = scale.policies.map((policy) => policy.scores.map((score) => score.headline));
  const shown = [...scores[0].flat(), ...scores.flat().map(([value]) => value)];
  const across = `${capital(limitName(scale))}${logarithmic ? " (log scale)" : ""}`;
  const { x, y, bottom, draw } = frame(
    "curve",
    byId("curve").clientWidth < 480 ? 260 : 340,
    limits,
    roundTicks(Math.min(...shown), Math.max(...shown)),
    { across, upward: measure, whole: `${measure} against ${scale.kind}. The table below has every point.` },
    logarithmic ? (limit) => Math.log1p((2 * limit) / least) : undefined,
  );

  const points = (own, part) => own.map((score, number) => [x(limits[number]), y(score[part])]);
  const here = x(limits[position]);
  const series = scores.map((own, number) =>
    svg(
      "g",
      { class: look(number) },
      number === 0 && [
        svg("polygon", { class: "band", points: joined([...points(own, 1), ...points(own, 2).reverse()]) }),
        stroke("line", here, y(own[position][1]), here, y(own[position][2])),
        points(own, 0).map(([cx, cy]) => svg("circle", { class: "dot", cx, cy, r: 3.5 })),
      ],
      svg("polyline", { class: "line", points: joined(points(own, 0)) }),
      svg("circle", { class: "dot", cx: here, cy: y(own[position][0]), r: number ? 4.5 : 6.5 }),
    ),
  );
  draw(stroke("guide", here, MARGIN.top, here, bottom), series.reverse());

  byId("curve").onclick = (event) => {
    const clicked = event.clientX - byId("curve").getBoundingClientRect().left;
    const distances = limits.map((limit) => Math.abs(x(limit) - clicked));
    moveTo(distances.indexOf(Math.min(...distances)));
  };
}

function drawCalibration({ reliability }) {
  const [ticks, { claimed, found }] = [roundTicks(0, 100), ANSWERS.calibration];
  const { x, y, draw } = frame("calibration", 290, ticks, ticks, {
    across: `${claimed} (%)`,
    upward: found,
    whole: `${found} against ${claimed.toLowerCase()}. The table below has every group.`,
  });
  const place = (bin) => [x(100 * bin.certainty), y(100 * bin.accuracy)];
  const dot = (bin) => {
    const [cx, cy] = place(bin);
    const [r, opacity] = [content.regression ? 4 : 3.5 + 8 * Math.sqrt(bin.rows / content.rows), bin.rows < FEW_SAMPLES ? 0.4 : 1];
    const words = `${counted(bin.rows, "sample")}: ${chance(bin.certainty)} expected, ${hundredths(bin.accuracy)}% found`;
    return svg("circle", { class: "dot", cx, cy, r, opacity }, svg("title", {}, words));
  };
  const trusted = reliability.filter((bin) => bin.rows >= FEW_SAMPLES);
  draw(
    stroke("guide", x(0), y(0), x(100), y(100)),
    label(x(2), y(88), "start", "too modest"),
    label(x(98), y(8), "end", "too sure"),
    svg(
      "g",
      { class: "series-0" },
      svg("polyline", { class: "line", points: joined(trusted.map(place)) }),
      reliability.map(dot),
    ),
  );
}
