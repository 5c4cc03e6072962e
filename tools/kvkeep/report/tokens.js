// The text of a session's tokens. page.text has runs of {begin, tokens}, if there was a tokenizer.

const MAX_SHOWN_TOKENS = 4000, CONTEXT_TOKENS = 6, LABEL_PIXELS = 11;

// Undefined if the page has no text there.
function tokenAt(position) {
  const run = page.text?.findLast(({ begin }) => begin <= position);
  return run?.tokens[position - run.begin];
}

const tokensIn = (begin, end) => Array.from({ length: end - begin }, (_, i) => tokenAt(begin + i) ?? "");
const cut = (text, most) => ([...text].length > most ? `${[...text].slice(0, most).join("")}…` : text);

// A character that is split over tokens belongs to the last of them.
function tokenName(position) {
  const [own, ...later] = tokensIn(position, position + 4), whole = later.find(Boolean);
  return own || !whole ? quoted(cut(own, 40)) : `part of ${quoted([...whole][0])}`;
}

// What a tip says of a position.
function tokenLines(position) {
  if (tokenAt(position) === undefined) return [];
  const before = [...tokensIn(position - CONTEXT_TOKENS, position).join("")].slice(-30).join("");
  return [`token ${tokenName(position)}`, before && `after ${quoted(before)}`].filter(Boolean);
}

// Labels under a map, once each position has room for one.
function tokenAxis(slots) {
  const shown = slots.filter((slot) => !slot.gap);
  const fits = ({ begin, end, left, right }) => end - begin === 1 && right - left >= LABEL_PIXELS;
  if (!page.text?.length || !shown.every(fits)) return [];
  const label = ({ begin, left, right }) =>
    styled(element("span", visible(tokenAt(begin) ?? "")), { left: `${(left + right) / 2}px` });
  return [element("div.labels", shown.map(label))];
}

// The text of the positions in view. Pointing at a token marks it in the maps, and the reverse.
class TokenText {
  constructor(columns, view) {
    Object.assign(this, { columns, view, spans: new Map(), box: element("div.tokens"), note: note() });
    this.node = element("div.text", this.box, this.note);
    this.box.onpointerleave = () => view.mark();
    this.box.onpointermove = ({ target: { position }, clientX, clientY }) => {
      view.mark(position);
      if (position !== undefined) showTip([`position ${position}`, tokenLines(position)[0]], clientX, clientY);
    };
    this.draw();
  }

  draw() {
    // A session with nothing to draw has no columns.
    const { from, to } = this.view, end = this.columns[to - 1]?.end ?? page.session.position;
    const nodes = [];
    let at = from ? this.columns[from].begin : page.text[0].begin;
    this.spans.clear();
    for (const { begin, tokens } of page.text) {
      if (begin >= end || this.spans.size === MAX_SHOWN_TOKENS) break;
      if (begin > at) nodes.push(element("div.faint", `no text at ${ranges([[at, begin]])}`));
      const last = Math.min(end, begin + tokens.length);
      for (at = Math.max(at, begin); at < last && this.spans.size < MAX_SHOWN_TOKENS; at++) {
        const token = tokens[at - begin], breaks = token.includes("\n");
        this.spans.set(at, Object.assign(element("span", visible(token)), { position: at }));
        nodes.push(this.spans.get(at), ...(breaks ? [element("br")] : []));
      }
    }
    this.box.replaceChildren(...nodes);
    this.note.textContent = at >= end ? "" : this.spans.size === MAX_SHOWN_TOKENS
      ? `These are the first ${whole(MAX_SHOWN_TOKENS)} tokens in view. Zoom in for others.`
      : `The page has no text from position ${at} on. kvkeep dump has all.`;
  }

  mark(position, reveal) {
    this.marked?.classList.remove("marked");
    this.marked = this.spans.get(position);
    this.marked?.classList.add("marked");
    if (this.marked && reveal) this.box.scrollTop = this.marked.offsetTop - this.box.clientHeight / 2;
  }
}
