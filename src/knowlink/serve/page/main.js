// Tie keys, buttons and forms to the review's actions.

import { byId } from "./dom.js";
import { addText, asSeen, edits, isReadOnly, markSelection, moves, openFiles, start } from "./review.js";
import { isAboutToAsk, isSaving, run } from "./turns.js";

const KEYS = {
  j: "next", k: "previous", "]": "nextDocument", "[": "previousDocument", d: "nextDoubt",
  a: "accept", n: "nil", s: "search", c: "create", m: "mark", u: "undo",
  p: "paste", o: "open", e: "export", "?": "help",
};
const ASKING = new Set(["search", "create", "mark", "paste", "export", "help"]);

function perform(name, { place, inInspector } = {}) {
  const saves = name in edits;
  if (saves && isReadOnly()) return;
  // A browser opens its file picker only in direct answer to the user.
  if (name === "open") return byId("file").click();
  if (name === "mark" && markSelection()) return;
  const action = () => (saves ? edits : moves)[name](place);
  run(inInspector ? asSeen(action) : action, { saves, asks: ASKING.has(name) });
}

// A double click's first half changes the buttons, so its second would land on another.
byId("inspector").addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (button) perform(button.dataset.action, { inInspector: byId("inspector").contains(button) });
});

addEventListener("beforeunload", (event) => isSaving() && event.preventDefault());

document.addEventListener("keydown", (event) => {
  const command = (event.ctrlKey || event.metaKey) && !event.altKey;
  if (event.target.closest("#paste") && command && event.key === "Enter") return byId("paste").requestSubmit();
  if (event.target.closest("#paste") && event.key === "Escape") return event.target.blur();
  if (isAboutToAsk() || document.querySelector("dialog[open]") || event.target.matches("#paste:not([hidden]) textarea")) return;
  const isDigit = !command && /^[1-9]$/.test(event.key);
  const name = command ? event.key === "z" && "undo" : isDigit ? "choose" : KEYS[event.key];
  // A key that is held down may move on, but must not label again and again.
  if (!name || (event.repeat && name in edits)) return;
  event.preventDefault();
  perform(name, isDigit ? { place: Number(event.key) - 1 } : {});
});

byId("paste").onsubmit = (event) => {
  event.preventDefault();
  const text = event.target.elements.text.value;
  run(() => addText(text));
};

byId("file").onchange = (event) => {
  const files = Array.from(event.target.files);
  run(() => openFiles(files));
  event.target.value = "";
};

run(start);
