// The dialogs that need the service: finding an entity, and creating one.

import { ask, byId, element, row } from "./dom.js";
import { call } from "./service.js";

/** Resolves to the id of the entity that the user picks, or to null. */
export async function pickEntity(query) {
  const dialog = byId("search");
  const input = dialog.querySelector("input");
  let picked = null;
  let latest;
  const pick = (id) => {
    picked = id;
    dialog.close();
  };
  const search = async () => {
    const asked = (latest = call(`entities?q=${encodeURIComponent(input.value)}`));
    const rows = await asked.then(
      (found) => found.map((e) => row(e.name, [e.id, e.description ?? e.aliases?.join("; ")].filter(Boolean).join(" · "), () => pick(e.id))),
      (error) => [element("li", { className: "error" }, error.message)],
    );
    if (asked === latest) byId("found").replaceChildren(...rows);
  };
  input.oninput = search;
  dialog.onkeydown = async (event) => {
    const stops = [input, ...dialog.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      stops[stops.indexOf(document.activeElement) + step]?.focus();
    } else if (event.key === "Enter" && event.target === input && !event.isComposing) {
      event.preventDefault();
      const typed = input.value.trim().toLowerCase();
      const [first] = await latest.catch(() => []);
      // The nearest entity may be far off, so one that lacks the typed words takes a second Enter.
      if (first && [first.id, first.name, ...(first.aliases ?? [])].some((name) => name.toLowerCase().includes(typed))) pick(first.id);
      else dialog.querySelector("button")?.focus();
    }
  };
  byId("found").replaceChildren();
  const closed = ask("search", { query: Array.from(query).slice(0, 200).join("") });
  input.select();
  search();
  await closed;
  return picked;
}

const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

/** Resolves to the entity that the user has made of a draft, once the index has it, or to null. */
export async function createEntity({ name, id, aliases = [], types = [] }) {
  const slug = name.toLowerCase().replace(/[^\p{L}\p{M}\p{N}]+/gu, "-");
  let values = { name, id: id ?? `new-${slug}`, aliases: aliases.join("\n"), types: types.join("\n") };
  let problem = "";
  while ((values = await ask("create", values, problem))) {
    const entity = { ...values, id: values.id.trim(), aliases: lines(values.aliases), types: lines(values.types) };
    try {
      await call("entities", entity);
      return entity;
    } catch (error) {
      problem = error.message;
    }
  }
  return null;
}
