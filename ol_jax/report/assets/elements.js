// Elements and numbers. Text only ever enters the page as text nodes and attribute values, never as markup.

const content = JSON.parse(document.getElementById("content").textContent);
const measure = content.regression ? "R²" : content.by_auroc ? "AUROC" : content.balanced ? "Balanced accuracy" : "Accuracy";

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);
const fill = (id, ...children) => byId(id).replaceChildren(...present(children));

function built(element, { share, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (share !== undefined) element.style.setProperty("--share", share);
  element.append(...present(children));
  return element;
}

const html = (tag, attributes, ...children) => built(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  built(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** The user's own text, cut to fit, and whole on hover. */
const named = (text) => html("bdi", { class: "name", title: text }, text);
const className = (number) => named(content.classes[number]);
const muted = (...children) => html("span", { class: "muted" }, children);
const bar = (share) => html("span", { class: "bar", share });
const figure = (text) => html("span", { class: "figure" }, text);
const cell = (classes, ...children) => html("td", { class: classes }, children);
const heading = (classes, ...children) => html("th", { class: classes, scope: "col" }, children);

/** Each row is a list, whose first item heads it. An item that is no cell yet is put in one. */
function table(headings, rows, strong = -1) {
  const wrapped = (tag, attributes) => (item) =>
    item instanceof HTMLTableCellElement ? item : html(tag, attributes, item);
  const line = ([first, ...rest], number) =>
    html(
      "tr",
      { class: number === strong ? "strong" : "" },
      html("th", { scope: "row" }, first),
      rest.map(wrapped("td", {})),
    );
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, headings.map(wrapped("th", { scope: "col" })))),
    html("tbody", {}, rows.map(line)),
  );
}

function radio(group, checked, choose, ...children) {
  const input = html("input", { type: "radio", name: group, autocomplete: "off" });
  input.checked = checked;
  input.addEventListener("change", choose);
  return html("label", {}, input, children);
}

const spelled = (options) => new Intl.NumberFormat("en", { roundingMode: "halfEven", ...options }).format;
const decimals = (places) => spelled({ minimumFractionDigits: places, maximumFractionDigits: places });
const [onePlace, twoPlaces, threePlaces] = [1, 2, 3].map(decimals);
const exact = spelled({ maximumSignificantDigits: 10 });
const short = spelled({ maximumSignificantDigits: 4, notation: "compact" });
const small = spelled({ maximumSignificantDigits: 3 });

const quantity = spelled({ maximumSignificantDigits: 5 });

const tiny = content.total_cost < 1 ? 1 : 0.005;
const money = (amount) => (amount && Math.abs(amount) < tiny ? small(amount) : twoPlaces(amount));
const listed = content.actions.flatMap(({ cost, discounted }) => [cost, discounted]);
const pricePlaces = [0, 2, 3, 4].find((places) =>
  listed.every((each) => Number(each.toFixed(places)) === each),
);
/** A price or a sum of prices, to as many places as the price list has. */
const price = pricePlaces === undefined ? exact : decimals(pricePlaces);
const counted = (count, one, many = `${one}s`) => `${exact(count)} ${count === 1 ? one : many}`;
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const percent = ([value]) => `${onePlace(value)}%`;
const range = ([, low, high]) => `${onePlace(low)}${low < 0 ? " to " : "–"}${onePlace(high)}`;
const estimate = (score) => [percent(score), " ", html("small", {}, range(score))];

/** In percent. Only all is 100, and only none is 0. */
function hundredths(share) {
  if (share > 0 && share < 0.005) return "<1";
  return share < 1 && share >= 0.995 ? ">99" : String(Math.round(100 * share));
}

/** A belief is never all or none. */
const chance = (probability) => `${hundredths(Math.min(Math.max(probability, 0.001), 0.999))}%`;
