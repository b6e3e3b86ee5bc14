// Run actions one after another, so that a quick typist's keys act on what the earlier ones have done.

import { counted, say } from "./dom.js";

const turns = []; // The first is under way.

/** An action `saves` if it edits the index, and `asks` if it will open a field to type in. */
export function run(action, { saves = false, asks = false } = {}) {
  if (turns.push({ action, saves, asks }) === 1) work();
}

async function work() {
  document.body.classList.add("busy");
  while (turns.length) {
    try {
      await turns[0].action();
      turns.shift();
    } catch (error) {
      // The later ones counted on this one, and could now label another mention than was meant.
      const later = turns.splice(0).length - 1;
      say(`${error.message}${later ? ` (${counted(later, "later step")} dropped)` : ""}`, true);
    }
  }
  document.body.classList.remove("busy");
}

/** Whether what is typed now is meant for a field that has yet to open. */
export const isAboutToAsk = () => turns.slice(1).some((each) => each.asks);

export const isSaving = () => turns.some((each) => each.saves);
