// Elements, and calls to the server. Text only ever enters a page as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);
export const fill = (id, ...children) => byId(id).replaceChildren(...present(children));

export function html(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return element;
}

export const row = (first, ...rest) =>
  html("tr", {}, html("th", { scope: "row" }, first), rest.map((cell) => html("td", {}, cell)));

export function complain(text) {
  fill("problem", text);
  byId("problem").hidden = !text;
}

// The token is held here alone, so it is gone once the page is closed.
let token = "";

function askForToken() {
  const form = byId("signing");
  form.hidden = false;
  byId("token").focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      token = byId("token").value.trim().replace(/[^!-~]/g, "?"); // A header can hold nothing else.
      form.reset();
      form.hidden = true;
      resolve();
    };
  });
}

/** The server's answer, or null once the reason why there is none is on the page. */
export async function call(path, body) {
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  try {
    const response = await fetch(path, { method: body ? "POST" : "GET", headers, body });
    if (response.status === 401) {
      complain(token ? "That token is wrong." : "");
      await askForToken();
      return call(path, body);
    }
    const answer = await response.json();
    complain(response.ok ? "" : answer.detail.replace(/^samples\.0\.known\./, ""));
    return response.ok ? answer : null;
  } catch {
    complain("The server did not answer. Try again.");
    return null;
  }
}
