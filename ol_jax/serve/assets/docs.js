// Shows the OpenAPI document as tables.

import { call, fill, html, row } from "./common.js";

const api = await call("openapi.json");

function typeOf(schema) {
  if (schema.$ref) return schema.$ref.split("/").pop();
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" or ");
  return schema.items ? `list of ${typeOf(schema.items)}` : [schema.type].flat().join(" or ");
}

const card = (title, rows) =>
  html("section", { className: "card" }, html("h2", {}, title), html("table", {}, html("tbody", {}, rows)));
const code = (text) => html("code", {}, text);

function fields(title, { properties }) {
  const categories = ({ examples }) => examples && ` Its categories: ${examples.join(", ")}.`;
  const line = ([name, own]) =>
    row(code(name), html("span", { className: "muted" }, typeOf(own)), [own.description, categories(own)]);
  return card(title, Object.entries(properties).map(line));
}

if (api) {
  const { Question, Sample, Answers, Answer, Refusal } = api.components.schemas;
  const routes = Object.entries(api.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, own]) => row(code(`${method.toUpperCase()} ${path}`), own.description)),
  );
  const refusals = Object.entries(api.paths["/step"].post.responses).filter(([status]) => status >= 400);
  fill(
    "reference",
    card("Routes", routes),
    fields("The body of POST /step", Question),
    fields("Sample", Sample),
    fields("The features in known", Sample.properties.known),
    fields("The response", Answers),
    fields("Answer", Answer),
    card("Refusals", refusals.map(([status, own]) => row(code(status), own.description))),
    fields("The body of a refusal", Refusal),
  );
}
