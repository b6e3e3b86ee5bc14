// Tie keys, buttons and forms to the review's actions.

import { byId } from "./dom.js";
import { addText, edits, isReadOnly, moves, openFiles, run, start } from "./review.js";

const KEYS = {
  j: "next", k: "previous", "]": "nextDocument", "[": "previousDocument", d: "nextDoubt",
  a: "accept", n: "nil", s: "search", c: "create", m: "mark", u: "undo",
  p: "paste", o: "open", e: "export", "?": "help",
};

function perform(name, ...values) {
  // A browser opens its file picker only in direct answer to the user.
  if (name === "open") byId("file").click();
  else if (name in moves) run(moves[name]);
  else if (!isReadOnly()) run(edits[name], ...values);
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (button) perform(button.dataset.action);
});

document.addEventListener("keydown", (event) => {
  const command = (event.ctrlKey || event.metaKey) && !event.altKey;
  if (event.target.closest("#paste") && command && event.key === "Enter") return byId("paste").requestSubmit();
  if (event.target.closest("#paste") && event.key === "Escape") return event.target.blur();
  if (document.querySelector("dialog[open]") || event.target.matches("#paste:not([hidden]) textarea")) return;
  const isDigit = !command && /^[1-9]$/.test(event.key);
  const name = command ? event.key === "z" && "undo" : isDigit ? "choose" : KEYS[event.key];
  // A key that is held down may move on, but must not label again and again.
  if (!name || (event.repeat && name in edits)) return;
  event.preventDefault();
  perform(name, Number(event.key) - 1);
});

byId("paste").onsubmit = (event) => {
  event.preventDefault();
  run(addText, event.target.elements.text.value);
};

byId("file").onchange = (event) => {
  run(openFiles, Array.from(event.target.files));
  event.target.value = "";
};

run(start);
