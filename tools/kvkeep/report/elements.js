// The parts of a page. Strings only ever become text nodes, never markup.

const page = JSON.parse(document.getElementById("data").textContent);

// `kind` is a tag with any classes, as in "div.bar.whole".
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat().filter(Boolean));
  return node;
}

function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

const percent = (share) => `${100 * share}%`;
const isolated = (text) => element("bdi", spelled(text));
const section = (title, ...children) => element("section", element("h2", title), ...children);
const note = (...children) => element("p.faint", ...children);

function command(verb, options, session) {
  const words = ["kvkeep", verb, shellWord(page.path)];
  if (session === undefined) words.push(options);
  else if (session.startsWith("-")) words.push(options, "--", shellWord(session));
  else words.push(shellWord(session), options);
  return element("code", words.filter(Boolean).join(" "));
}

function figures(pairs) {
  const one = ([label, value]) => element("div", element("dt", label), element("dd", value));
  return element("dl.figures", pairs.map(one));
}

// `columns` has a letter for each: "l" for text and "r" for numbers.
function table(columns, headings, rows) {
  const line = (tag) => (cells) =>
    element("tr", cells.map((cell, i) => element(columns[i] === "r" ? `${tag}.number` : tag, cell)));
  const head = headings && element("thead", line("th")(headings));
  return element("div.scroll", element("table", head, element("tbody", rows.map(line("td")))));
}

// Each part is [class, amount].
function bar(parts, total) {
  const one = ([kind, amount]) =>
    styled(element(`div.${kind}`), { width: percent(amount / (total || 1)) });
  return element("div.bar", parts.map(one));
}

// `look` is a class or a colour.
function key(look, label) {
  const swatch = look.startsWith("#")
    ? styled(element("span.swatch"), { background: look })
    : element(`span.swatch.${look}`);
  return element("span", swatch, label);
}

// Each tick is [share of the width, label]. One that would touch an earlier one is left out.
function xAxis(ticks, width, title) {
  const placed = [];
  for (const [share, label] of ticks) {
    const clear = ([other, text]) =>
      Math.abs(other - share) * width > 3.6 * (label.length + text.length) + 6;
    if (placed.every(clear)) placed.push([share, label]);
  }
  const one = ([share, label]) => styled(element("span", label), { left: percent(share) });
  return element("div.axis.x", placed.map(one), title && element("span.title", title));
}

// Calls `draw` with the node's width, once it has one and whenever that changes.
function whenResized(node, draw) {
  let drawn = 0;
  const check = () => node.clientWidth !== drawn && draw((drawn = node.clientWidth));
  queueMicrotask(check);
  addEventListener("resize", check);
}

const tip = document.getElementById("tip");

function showTip(lines, x, y) {
  tip.textContent = lines.join("\n");
  tip.hidden = false;
  const left = clamp(x + 14, 0, document.documentElement.clientWidth - tip.offsetWidth - 8);
  const below = y + 18 + tip.offsetHeight < innerHeight;
  styled(tip, { left: `${left}px`, top: `${below ? y + 18 : y - 12 - tip.offsetHeight}px` });
}
