// The page of a session.

const MAX_TRACKS = 64;

// Gathers the numbers of the layers that `describe` finds alike, as [layer, "layers 0-3, 8"].
function alikeLayers(describe) {
  const groups = new Map();
  for (const layer of page.session.layers) {
    const text = describe(layer);
    if (!groups.has(text)) groups.set(text, { layer, runs: [] });
    const { runs } = groups.get(text);
    if (runs.at(-1)?.[1] === layer.number) runs.at(-1)[1]++;
    else runs.push([layer.number, layer.number + 1]);
  }
  return Array.from(groups.values(), ({ layer, runs }) => [layer, ranges(runs)]);
}

function windowText({ window, sinks }) {
  return window === null ? "" : `window ${whole(window)}${sinks ? ` + ${count(sinks, "sink")}` : ""}`;
}

function heldText(layer) {
  if (!layer.tensors.length) return `state at position ${page.session.state_position}`;
  return [ranges(layer.held), windowText(layer)].filter(Boolean).join("; ");
}

function track(layer) {
  const { position, spans, checkpoints, inexact_from: inexact } = page.session;
  const piece = (kind, [begin, end], title) => Object.assign(
    styled(element(`div.${kind}`), {
      left: `min(${percent(begin / position)}, 100% - 2px)`, width: percent((end - begin) / position),
    }), { title });
  const state = page.session.state_position;
  return element("div.plot.track",
    layer.held.map((range) => piece("own", range, `held: ${ranges([range])}`)),
    layer.states.length > 0 && state > 0 && piece("own", [state - 1, state], `state at ${state}`),
    spans.map(({ positions }) => piece("shared", positions, `span: ${ranges([positions])}`)),
    inexact !== null && inexact < position && piece("stale", [inexact, position], "inexact"),
    checkpoints.map((one) => piece("mark", [one.position, one.position], "")));
}

function heldSection() {
  const { position, checkpoints, inexact_from: inexact } = page.session;
  if (position === 0) return section("Positions held", element("p", "The session is empty."));
  const groups = alikeLayers(heldText);
  const chart = element("div.chart.held", groups.slice(0, MAX_TRACKS).flatMap(([layer, numbers]) => [
    element("div.caption", `${/\D/.test(numbers) ? "Layers" : "Layer"} ${numbers}: ${heldText(layer)}`),
    element("div"), track(layer)]), element("div"));
  whenResized(chart, (width) => {
    const ticks = roundNumbers(0, position + 1, width / 80).map((at) => [at / position, `${at}`]);
    chart.lastChild.replaceWith(xAxis(ticks, width, "position"));
  });
  return section("Positions held", chart,
    element("div.legend", key("own", "held"), key("absent", "not held"),
      checkpoints.length > 0 && key("mark", "checkpoint"),
      page.span_count > 0 && key("shared", count(page.span_count, "span")),
      inexact !== null && key("stale", `inexact from position ${inexact}`)),
    page.span_count > page.session.spans.length &&
      note(`The first ${count(page.session.spans.length, "span")} are drawn.`),
    groups.length > MAX_TRACKS && note(`The first ${MAX_TRACKS} kinds of layer are drawn.`));
}

// The earliest cell of a kind.
function firstFault(maps, kind) {
  let first;
  for (const [tensor, rows] of maps)
    for (const { cells, layer } of rows) {
      const position = cells.find((cell) => cell.kind === kind)?.position;
      const earlier = position < first?.position ||
        (position === first?.position && layer.number < first?.layer.number);
      if (position !== undefined && (!first || earlier)) first = { kind, tensor, layer, position };
    }
  return first;
}

function verdict(maps) {
  const faults = [NAN, INFINITE, DAMAGED].map((kind) => firstFault(maps, kind)).filter(Boolean);
  const rows = maps.flatMap(([, members]) => members);
  if (!faults.length && !page.damage)
    return rows.some((row) => row.cells.length) && element("p.verdict", "No NaN or infinity in the ",
      rows.some((row) => row.opaque) ? "keys and values that can be decoded." : "keys and values.");
  const line = ({ kind, tensor, layer, position }) => element("p",
    element("strong", FAULTS[kind].label), ` at position ${position}, in the ${tensor} of layer ${layer.number}`,
    tokenAt(position) !== undefined && [": the token is ", element("bdi", tokenName(position))]);
  return element("div.alarm.verdict", faults.map(line),
    page.damage && element("p", spelled(page.damage)),
    note(page.damage ? "This lists all damage:" : "This counts them, and names the first bad position:"),
    command(page.damage ? "verify" : "stats", "", page.session.name));
}

function whyNoMap(tensor, rows) {
  if (!rows.length) return `No layer has ${tensor}.`;
  if (rows.every((row) => row.opaque)) return `The ${tensor} are opaque rows, which cannot be decoded.`;
  return page.segments.length ? "" : "No positions are held.";
}

function mapSections(maps, columns) {
  const drawn = [], everything = { from: 0, to: columns.length };
  const reset = Object.assign(element("button", "Zoom out"), { disabled: true });
  const relative = Object.assign(element("input"), { type: "checkbox" });
  const view = { ...everything, relative: false };
  view.change = (change) => {
    Object.assign(view, change);
    reset.disabled = view.to - view.from === columns.length;
    drawn.forEach((map) => map.draw());
    view.text?.draw();
  };
  view.mark = (position) => {
    drawn.forEach((map) => map.mark(position));
    view.text.mark(position);
  };
  reset.onclick = () => view.change(everything);
  relative.onchange = () => view.change({ relative: relative.checked });
  const sections = maps.map(([tensor, rows]) => {
    const title = tensor === "keys" ? "Key norms" : "Value norms", reason = whyNoMap(tensor, rows);
    if (reason) return section(title, element("p", reason));
    drawn.push(new HeatMap(tensor, rows, columns, view));
    return section(title, drawn.at(-1).node);
  });
  drawn[0]?.node.before(element("div.controls",
    element("label", relative, " Relative to each layer's median"), reset,
    element("span.faint", "Drag to zoom. A cell of several positions shows the worst of them.")));
  if (page.text && !page.session.has_ids)
    sections.unshift(note("The session has no token ids, so there is no text to show."));
  else if (page.text?.length) {
    view.text = new TokenText(columns, view);
    sections.splice(1, 0, section("Text", view.text.node));
  }
  return sections;
}

function checkpointSection() {
  const { checkpoints } = page.session;
  if (!checkpoints.length) return section("Checkpoints", element("p", "The session has none."));
  return section("Checkpoints", table("rl", ["Position", "Label"],
    checkpoints.map(({ position, label }) => [`${position}`, isolated(label)])));
}

function layoutSection() {
  const parts = ({ tensors, states }) => [
    ...tensors.map((one) => `${one.name} ${one.dtype} ${count(one.heads, "head")} × ${one.head_size}`),
    ...states.map((one) => `state ${one.name} ${one.dtype} ${one.shape.join(" × ")}`)];
  const row = ([layer, numbers]) =>
    [numbers, parts(layer).map((text) => element("div", text)), windowText(layer) || "none"];
  return section("Layout", table("lll", ["Layers", "Tensors", "Own window"],
    alikeLayers((layer) => [parts(layer), windowText(layer)].join()).map(row)));
}

function fieldSection(title, { count: total, first }) {
  return total > 0 && section(title,
    element("div.fields", table("ll", null, first.map((pair) => pair.map(isolated)))),
    total > first.length && note(`The first ${first.length} of ${whole(total)}; kvkeep show has all.`));
}

function sessionPage() {
  const { session } = page, columns = gridColumns();
  const source = new Map(session.model_notes.first).get("source");
  const maps = Object.entries(page.maps)
    .map(([tensor, rows]) => [tensor, rows.map((row) => gridRow(row, columns))]);
  return [
    element("h1", isolated(session.name)),
    note("Model ", isolated(modelText({ model: session.model, source })),
      `, used ${date(session.used_ms)}`,
      session.pinned && ", pinned", session.scope && [", scope ", isolated(session.scope)]),
    figures([["Tokens held", whole(session.seq_len)], ["Position", whole(session.position)],
      ["Layers", whole(session.layers.length)], ["Size", size(session.bytes)],
      ["Shared", size(session.shared_bytes)],
      session.inexact_from === null ? ["Exact", "yes"] : ["Inexact from", whole(session.inexact_from)]]),
    verdict(maps),
    ...mapSections(maps, columns),
    heldSection(),
    checkpointSection(),
    layoutSection(),
    fieldSection("What must agree about the model", session.model_fields),
    fieldSection("Notes on the model", session.model_notes),
    fieldSection("Metadata", session.metadata),
  ];
}
