// Show a text with its mentions. The service counts code points, and JavaScript counts UTF-16 units.

import { byId, element, percent } from "./dom.js";

const codePoints = (text) => Array.from(text).length;

export const keyOf = (span) => `${span.start}:${span.end}`;

export function kindOf(mention) {
  if (mention.labelled) return "labelled";
  if (mention.entity === null) return "nil";
  return mention.probability >= 0.9 ? "sure" : mention.probability >= 0.6 ? "likely" : "doubtful";
}

export function nameOf(mention) {
  return mention.candidates.find((each) => each.entity === mention.entity)?.name ?? "no entity";
}

export class TextView {
  #characters = [];
  #marks = [];

  surface(span) {
    return this.#characters.slice(span.start, span.end).join("");
  }

  /** Cut the text wherever a mention starts or ends. A piece that several hold goes to the shortest. */
  show(text, mentions, changed, onSelect) {
    this.#characters = Array.from(text);
    this.#marks = [];
    const cuts = [...new Set([0, this.#characters.length, ...mentions.flatMap((m) => [m.start, m.end])])];
    cuts.sort((a, b) => a - b);
    const pieces = document.createDocumentFragment();
    let open = [];
    let next = 0;
    for (let place = 1; place < cuts.length; place++) {
      const piece = { start: cuts[place - 1], end: cuts[place] };
      while (mentions[next]?.start === piece.start) open.push(mentions[next++]);
      open = open.filter((each) => each.end > piece.start).sort((a, b) => a.end - a.start - (b.end - b.start));
      const [mention] = open;
      if (!mention) {
        pieces.append(this.surface(piece));
        continue;
      }
      const title = `${nameOf(mention)}, ${percent(mention.probability)}`;
      const node = element("mark", { className: kindOf(mention), title }, this.surface(piece));
      node.classList.toggle("nested", open.length > 1);
      node.classList.toggle("changed", changed.has(keyOf(mention)));
      node.onclick = () => getSelection().isCollapsed && onSelect(mention);
      this.#marks.push({ node, ...piece });
      pieces.append(node);
    }
    byId("text").replaceChildren(pieces);
  }

  select(mention) {
    const inside = (mark) => Boolean(mention) && mark.start >= mention.start && mark.end <= mention.end;
    for (const mark of this.#marks) mark.node.classList.toggle("selected", inside(mark));
    this.#marks.find(inside)?.node.scrollIntoView({ block: "nearest" });
  }

  /** Return the span that the user has selected, without the spaces at its ends. */
  selection() {
    const selection = getSelection();
    if (selection.isCollapsed) return null;
    const range = selection.getRangeAt(0);
    if (!byId("text").contains(range.startContainer)) return null;
    const upTo = (node, offset) => {
      const before = new Range();
      before.setStart(byId("text"), 0);
      before.setEnd(node, offset);
      return Math.min(codePoints(before.toString()), this.#characters.length);
    };
    let start = upTo(range.startContainer, range.startOffset);
    let end = upTo(range.endContainer, range.endOffset);
    while (start < end && !this.#characters[start].trim()) start++;
    while (start < end && !this.#characters[end - 1].trim()) end--;
    return start < end ? { start, end } : null;
  }

  /** Return each span that has these words, in any letter case; parts of words only if there is no other. */
  find(words) {
    const text = this.#characters.join("");
    const pattern = words.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
    const found = (form) => Array.from(pattern ? text.matchAll(new RegExp(form, "giu")) : []);
    const whole = found(`(?<![\\p{L}\\p{N}])${pattern}(?![\\p{L}\\p{N}])`);
    let units = 0;
    let start = 0;
    return (whole.length ? whole : found(pattern)).map((match) => {
      start += codePoints(text.slice(units, match.index));
      units = match.index;
      return { start, end: start + codePoints(match[0]) };
    });
  }
}
