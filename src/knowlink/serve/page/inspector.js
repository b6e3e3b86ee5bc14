// The panel that shows a mention's candidates and their evidence, or a proposed entity.

import { byId, counted, element, isolated, percent } from "./dom.js";
import { entityWithMentions } from "./service.js";
import { kindOf, nameOf } from "./text.js";

function quote({ kind, text, sentence, document }) {
  const at = sentence ? sentence.indexOf(text) : -1;
  const words = at < 0 ? [sentence ?? text] : [sentence.slice(0, at), element("b", {}, text), sentence.slice(at + text.length)];
  const source = element("small", {}, document ? ["labelled in ", isolated(document)] : kind);
  return element("blockquote", {}, element("div", { dir: "auto" }, words), source);
}

function details(id) {
  const box = element("details", {}, element("summary", {}, "Names and labelled sentences"));
  const fill = async () => {
    const { entity, mentions } = await entityWithMentions(id);
    const facts = [entity.description, entity.types?.join(", "), entity.aliases?.slice(0, 20).join("; ")];
    box.append(...facts.filter(Boolean).map((fact) => element("p", { dir: "auto" }, fact)), ...mentions.map(quote));
    if (!mentions.length) box.append(element("small", {}, "It has no labels yet."));
  };
  box.addEventListener("toggle", () => fill().catch((error) => box.append(error.message)), { once: true });
  return box;
}

function card(candidate, place, mention, choose) {
  const bar = element("div", { className: "bar" });
  bar.style.setProperty("--share", `${100 * candidate.score}%`);
  const choice = element(
    "button",
    { className: "choice", title: "Link to this entity", disabled: !choose, onclick: () => choose(candidate.entity) },
    place < 9 && element("kbd", { className: "edits" }, String(place + 1)),
    element("b", {}, isolated(candidate.name), " ", element("small", {}, isolated(candidate.entity))),
    element("span", {}, percent(candidate.score)),
  );
  const className = candidate.entity === mention.entity ? "card answer" : "card";
  return element("li", { className }, choice, bar, quote(candidate.evidence), details(candidate.entity));
}

function action(name, title, key, className = "") {
  const button = element("button", { className }, title, " ", key && element("kbd", {}, key));
  button.dataset.action = name;
  return button;
}

const fill = (...nodes) => byId("inspector").replaceChildren(element("div", {}, ...nodes));

export function showNothing() {
  fill(element("p", { className: "quiet" }, "Select a mention to see its candidates, and the evidence for each."));
}

/** `choose` takes a candidate's entity; it is null if the service is read-only. */
export function showMention(mention, surface, choose) {
  const verdict = mention.labelled ? "labelled" : percent(mention.probability);
  fill(
    element("h2", {}, isolated(surface)),
    element("p", { id: "answer" }, isolated(nameOf(mention)), " ", element("span", { className: `verdict ${kindOf(mention)}` }, verdict)),
    element(
      "div",
      { className: "actions edits" },
      mention.labelled ? action("unlabel", "Take back") : action("accept", "Accept", "a", "primary"),
      action("nil", "No entity", "n"),
      action("search", "Search", "s"),
      action("create", "Create", "c"),
    ),
    element("h3", {}, "Candidates"),
    element("ol", {}, mention.candidates.map((candidate, place) => card(candidate, place, mention, choose))),
  );
}

export function showProposal(proposal, visit) {
  const { nearest } = proposal;
  const mentions = proposal.mentions.map((mention) => {
    const button = element("button", { className: "choice", onclick: () => visit(mention) });
    button.append(quote({ ...mention, kind: mention.document, document: null }));
    return element("li", { className: "card" }, button);
  });
  fill(
    element("h2", {}, isolated(proposal.name)),
    element("p", { dir: "auto" }, proposal.aliases?.join("; ")),
    nearest && element("p", { className: "quiet" }, "It may be only another name for ", isolated(nearest.name), ` (${percent(nearest.score)}).`),
    element("div", { className: "actions edits" }, action("create", "Create this entity", "c", "primary")),
    element("h3", {}, `${counted(proposal.count, "mention")} in ${counted(proposal.documents, "document")}`),
    element("ol", {}, mentions),
  );
}
