// Build the page from nodes. A string always becomes a text node, so users' text is never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

/** Keep a text's direction from spilling over what stands around it. */
export const isolated = (text) => element("bdi", {}, text);

export const percent = (chance) => `${Math.floor(100 * chance)}%`;

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function row(title, detail, onclick, current = false) {
  const button = element("button", { type: "button", className: "row", onclick, ariaCurrent: String(current) });
  button.append(isolated(title), element("small", { dir: "auto" }, detail));
  return element("li", {}, button);
}

export function say(message, failed = false) {
  byId("status").replaceChildren(element("span", { className: failed ? "error" : "" }, message));
}

/** Show a dialog with these values. Resolves to its form's values, or to null if it is cancelled. */
export function ask(id, values = {}, error = "") {
  const dialog = byId(id);
  const form = dialog.querySelector("form");
  form.reset();
  for (const [name, value] of Object.entries(values)) form.elements[name].value = value;
  dialog.querySelector(".error")?.replaceChildren(error);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? Object.fromEntries(new FormData(form)) : null);
  });
}
