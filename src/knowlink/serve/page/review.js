// What is under review, and what the curator can do to it.

import { createEntity, pickEntity } from "./dialogs.js";
import { ask, byId, counted, element, percent, row, say } from "./dom.js";
import { showMention, showNothing, showProposal } from "./inspector.js";
import { call, entityWithMentions, send } from "./service.js";
import { TextView, keyOf } from "./text.js";
import { run } from "./turns.js";

const ROWS_AT_ONCE = 300;

const view = new TextView();
const state = {
  readOnly: false,
  documents: [],
  served: false, // Whether the service has these documents, so that they need not be sent.
  place: -1,
  id: null, // What the index calls the open document.
  mentions: [],
  selected: null,
  proposal: null,
  tab: "documents",
  doubts: null,
  doubt: -1, // The place of the doubt that was offered last.
  proposals: null,
  history: [], // For each edit, the function that undoes it.
};

const titleOf = (each) => String(each.title ?? each.file ?? each.id);
const toSend = () => (state.served ? null : state.documents);

/** Tie an action to what is on screen now, from which the page may have moved on when its turn comes. */
export function asSeen(action) {
  const shown = () => String([state.place, state.selected && keyOf(state.selected), state.proposal?.name]);
  const seen = shown();
  return () => {
    if (shown() !== seen) throw new Error("The page had moved on, so that click saved nothing.");
    return action();
  };
}

function showList() {
  for (const tab of document.querySelectorAll(".tabs button")) tab.ariaCurrent = String(tab.dataset.action === state.tab);
  const first = Math.max(0, state.place - ROWS_AT_ONCE / 2);
  const rows = {
    documents: () =>
      state.documents.slice(first, first + ROWS_AT_ONCE).map((each, n) =>
        row(titleOf(each), each.text.slice(0, 80), () => run(() => visit(first + n)), first + n === state.place)),
    doubts: () =>
      state.doubts.map((each) => {
        const detail = `${counted(each.mentions, "mention")} · ${percent(each.probability)} ${each.name ?? "no entity"}`;
        return row(each.text, detail, () => run(() => offer(each)), isSelected(each));
      }),
    proposals: () =>
      state.proposals.map((each) =>
        row(each.name, counted(each.count, "mention"), () => run(() => propose(each)), each === state.proposal)),
  }[state.tab]();
  const focused = Array.from(byId("list").querySelectorAll("button")).indexOf(document.activeElement);
  const empty = state.documents.length ? "Nothing is left here." : "Paste a text, or open a file.";
  byId("list").replaceChildren(...(rows.length ? rows : [element("li", { className: "quiet" }, empty)]));
  byId("list").querySelectorAll("button")[focused]?.focus();
  byId("list").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

const isSelected = (doubt) => doubt.place === state.place && state.selected !== null && keyOf(doubt) === keyOf(state.selected);

function select(span) {
  state.selected = (span && state.mentions.find((each) => keyOf(each) === keyOf(span))) ?? null;
  state.proposal = null;
  view.select(state.selected);
  const pick = (entity) => run(asSeen(() => label(entity)), { saves: true });
  if (state.selected) showMention(state.selected, view.surface(span), state.readOnly ? null : pick);
  else showNothing();
  showList();
}

/** Link a document and show it, with a span selected. Resolves to how many other mentions have a new answer. */
async function visit(place, span = null, given = state.documents[place]) {
  const { id, mentions } = await call("review/link", given);
  const sought = span && keyOf(span);
  // A span that is being marked, or that detection has since dropped, is linked beside the others.
  if (span && !mentions.some((each) => keyOf(each) === sought)) {
    const spans = [...mentions, span].map(({ start, end, type }) => ({ start, end, type }));
    return visit(place, span, { ...given, mentions: spans });
  }
  const before = new Map(place === state.place ? state.mentions.map((each) => [keyOf(each), each.entity]) : []);
  const changed = mentions.filter((each) => place === state.place && keyOf(each) !== sought && before.get(keyOf(each)) !== each.entity);
  Object.assign(state, { place, id, mentions: mentions.sort((a, b) => a.start - b.start || b.end - a.end) });
  byId("paste").hidden = true;
  byId("document").hidden = false;
  byId("title").textContent = titleOf(given);
  const goTo = (mention) => run(() => (place === state.place ? select(mention) : visit(place, mention)));
  view.show(given.text, mentions, new Set(changed.map(keyOf)), goTo);
  select(span ?? mentions[0]);
  return changed.length;
}

/** Add the documents that are not open yet, and show the first of them all. */
async function load(documents, served = false) {
  const identity = ({ id, text, mentions }) => JSON.stringify([id, text, mentions?.length]);
  const open = new Set(state.documents.map(identity));
  const all = [...state.documents, ...documents.filter((each) => !open.has(identity(each)))];
  Object.assign(state, { documents: all, served, tab: "documents", doubts: null, proposals: null });
  showList();
  if (documents.length) await visit(all.map(identity).indexOf(identity(documents[0])));
}

async function showTab(tab) {
  if (tab !== "documents" && (state.tab === tab || !state[tab]?.length)) {
    say(`Linking ${counted(state.documents.length, "document")}…`);
    // The last tab's rows would pass for this one's.
    byId("list").replaceChildren();
    try {
      state[tab] = await call(tab === "doubts" ? "review/doubts" : "review/discover", toSend());
    } catch (error) {
      showList();
      throw error;
    }
    if (tab === "doubts") state.doubt = -1;
    say(tab === "doubts" ? "The most useful doubts come first. Press the tab again to rank them anew." : "Groups of mentions that seem to lack an entity.");
  }
  state.tab = tab;
  showList();
}

function offer(doubt) {
  state.doubt = state.doubts?.indexOf(doubt) ?? -1;
  return visit(doubt.place, doubt);
}

function propose(proposal) {
  select(null);
  state.proposal = proposal;
  showProposal(proposal, (mention) => run(() => visit(state.documents.findIndex((each) => each.id === mention.document), mention)));
  showList();
}

/** Note an edit that is on disk, and show what it has changed. */
async function edited(message, undo, span = state.selected) {
  if (undo) state.history.push(undo);
  byId("undo").disabled = !state.history.length;
  const changed = state.place < 0 ? 0 : await visit(state.place, span);
  say(`${message} ${changed ? `${counted(changed, "other mention")} changed.` : ""}`);
}

function selectedSpan() {
  if (!state.selected) throw new Error("Select a mention first.");
  const { start, end } = state.selected;
  return { document: { ...state.documents[state.place], id: state.id }, start, end };
}

/** Make an undo that also goes back to the span. */
function undoAt(span, undo) {
  const { doubts, place } = state;
  return async () => {
    await undo();
    if (doubts && state.doubts) state.doubts = doubts;
    if (place !== state.place) await visit(place, span);
    return span;
  };
}

async function label(entity, alsoUndo = async () => {}) {
  const span = selectedSpan();
  await call("label", { ...span, entity });
  const undo = undoAt(span, () => call("unlabel", { ...span, entity }).then(alsoUndo));
  const settled = state.doubts?.findIndex(isSelected) ?? -1;
  if (settled >= 0) Object.assign(state, { doubts: state.doubts.toSpliced(settled, 1), doubt: settled - 1 });
  await edited("Saved.", undo);
}

function choose(place) {
  const candidate = state.selected?.candidates[place];
  return candidate && label(candidate.entity);
}

async function create() {
  const { proposal, proposals, selected } = state;
  const draft = proposal ?? { name: selected ? view.surface(selected) : "", types: selected?.type ? [selected.type] : [] };
  const entity = await createEntity(draft);
  if (!entity) return;
  const remove = async () => {
    // Removing an entity would take with it the labels that others have given it since.
    if (!(await entityWithMentions(entity.id)).mentions.length) await call("remove", { entities: [entity.id] });
    if (proposal && state.proposals) state.proposals = proposals;
    return state.selected;
  };
  if (selected) return label(entity.id, remove);
  state.proposals &&= proposals.filter((each) => each !== proposal);
  await edited("Created.", remove);
}

async function markAt(place, span) {
  await visit(place, span);
  say("Choose its entity to save it.");
}

async function mark() {
  if (state.place < 0) throw new Error("Paste a text or open a file first.");
  const given = await ask("mark");
  if (!given) return;
  const marked = new Set(state.mentions.map(keyOf));
  const spans = view.find(given.words).filter((each) => !marked.has(keyOf(each)));
  if (!spans.length) throw new Error("The text has no such words that are not marked already.");
  await markAt(state.place, spans.find((each) => each.start >= (state.selected?.start ?? 0)) ?? spans[0]);
}

/** Read the selected text at once, since an answer that is on its way will clear it. Says whether there is any. */
export function markSelection() {
  const [place, span] = [state.place, view.selection()];
  if (span) run(() => markAt(place, span));
  return Boolean(span);
}

function step(by) {
  const count = state.mentions.length;
  if (count) select(state.mentions[(state.mentions.indexOf(state.selected) + by + count) % count]);
}

const turnTo = (place) => state.documents[place] && visit(place);

export const edits = {
  accept: () => label(selectedSpan() && state.selected.entity),
  nil: () => label(null),
  choose,
  create,
  mark,
  async search() {
    const id = await pickEntity(view.surface(selectedSpan()));
    if (id !== null) await label(id);
  },
  async unlabel() {
    const span = selectedSpan();
    const { entity } = state.selected;
    await call("unlabel", span);
    await edited("Taken back; any earlier label counts again.", undoAt(span, () => call("label", { ...span, entity })));
  },
  async undo() {
    if (!state.history.length) return say("There is nothing to undo.");
    const span = await state.history.at(-1)().catch((error) => {
      // What the service has refused, it will refuse again.
      if (error.status < 500) state.history.pop();
      throw error;
    });
    state.history.pop();
    await edited("Undone.", null, span);
  },
};

export const moves = {
  next: () => step(1),
  previous: () => step(-1),
  nextDocument: () => turnTo(state.place + 1),
  previousDocument: () => turnTo(state.place - 1),
  documents: () => showTab("documents"),
  doubts: () => showTab("doubts"),
  proposals: () => showTab("proposals"),
  async nextDoubt() {
    if (state.tab !== "doubts" || !state.doubts.length) await showTab("doubts");
    if (state.doubts.length) await offer(state.doubts[(state.doubt + 1) % state.doubts.length]);
  },
  paste() {
    select(null);
    byId("document").hidden = true;
    byId("paste").hidden = false;
    byId("paste").elements.text.select();
  },
  async export() {
    const given = await ask("export");
    if (!given) return;
    const query = `?format=${given.format}`;
    const response = await (given.what === "links" ? send(`review/links${query}`, toSend()) : send(`labels${query}`));
    const download = response.headers.get("content-disposition").split('"')[1];
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download }).click();
    URL.revokeObjectURL(href);
  },
  help: () => ask("help"),
};

export const isReadOnly = () => state.readOnly;

export async function addText(text) {
  const { id } = await call("link?candidates=1", { text, mentions: [] });
  await load([{ id, text }]);
  byId("text").focus();
  say(`Found ${counted(state.mentions.length, "mention")}.`);
}

export async function openFiles(files) {
  const read = [];
  for (const file of files) read.push(await call(`review/read?name=${encodeURIComponent(file.name)}`, file));
  const documents = read.flatMap((each) => each.documents);
  if (!documents.length) throw new Error("There are no documents in that.");
  await load(documents);
  say([`Opened ${counted(documents.length, "document")}.`, ...read.flatMap((each) => each.notes)].join(" "));
}

export async function start() {
  showNothing();
  const { name, read_only: readOnly, documents } = await call("review/start");
  state.readOnly = readOnly;
  document.body.classList.toggle("read-only", readOnly);
  byId("index").textContent = readOnly ? `${name} (read-only)` : name;
  document.title = `${name} · knowlink`;
  await load(documents, true);
  if (!documents.length) byId("paste").elements.text.focus();
}
