// A heat map of norms by layer and position.

// Viridis (CC0), at nine even steps.
const RAMP = [[68, 1, 84], [71, 45, 123], [59, 82, 139], [44, 114, 142], [33, 145, 140],
  [40, 174, 128], [94, 201, 98], [173, 220, 48], [253, 231, 37]];
const FAULTS = {
  [INFINITE]: { colour: "#ff2020", label: "infinity" },
  [NAN]: { colour: "#ff4df0", label: "NaN" },
  [DAMAGED]: { colour: "#000000", label: "damaged" },
};
const SPIKE_COLOUR = "#ff9500", OPAQUE_COLOUR = "#8b9199";
const MARKER_PIXELS = 5;

const SHADES = Array.from({ length: 256 }, (_, i) => {
  const at = (i / 255) * (RAMP.length - 1), below = Math.min(Math.floor(at), RAMP.length - 2);
  const mix = (value, k) => Math.round(value + (at - below) * (RAMP[below + 1][k] - value));
  return `rgb(${RAMP[below].map(mix)})`;
});

class HeatMap {
  // `view` is {from, to, relative, change(), mark()}, and all maps share it.
  constructor(tensor, rows, columns, view) {
    Object.assign(this, { tensor, rows, columns, view });
    this.rowPixels = clamp(Math.floor(300 / rows.length), rows.length > 1000 ? 1 : 3, 44);
    this.height = this.rowPixels * rows.length;
    this.canvas = styled(element("canvas"), { height: `${this.height}px` });
    this.cursor = Object.assign(element("div.cursor"), { hidden: true });
    this.plot = Object.assign(element("div.plot", this.canvas),
      { tabIndex: 0, role: "img", ariaLabel: `Norms of ${tensor} by layer and position` });
    this.axis = element("div");
    this.labels = element("div.token-axis");
    this.legend = element("div.legend");
    this.node = element(`div.map.${tensor}`,
      element("div.chart", this.layerAxis(), this.plot, this.labels, this.axis), this.legend);
    this.listen();
    whenResized(this.plot, () => this.draw());
  }

  layerAxis() {
    const ticks = roundNumbers(0, this.rows.length, this.height / 24).map((i) =>
      styled(element("span", `${this.rows[i].layer.number}`),
        { top: `${(i + 0.5) * this.rowPixels}px` }));
    return element("div.axis.y", ticks, element("span.title", "layer"));
  }

  measure = (row, cell) => cell.log - (this.view.relative ? row.median : 0);

  draw() {
    this.width = this.plot.clientWidth;
    this.slots = gridSlots(this.columns, this.view.from, this.view.to, this.width);
    this.ends = scaleEnds(this.rows, this.measure);
    this.paint();
    const marks = page.session.checkpoints
      .map(({ position }) => this.shareOf(position - 1, 1))
      .filter((share) => share !== undefined)
      .map((share) => styled(element("div.mark"), { left: `calc(${percent(share)} - 1px)` }));
    this.plot.replaceChildren(this.canvas, ...marks, this.cursor);
    const axis = this.positionAxis();
    this.axis.replaceWith(axis);
    this.axis = axis;
    this.labels.replaceChildren(...tokenAxis(this.slots));
    this.drawLegend(marks.length > 0);
    this.leave();
  }

  // Faults and spikes go on top, and larger than their cells, so that one pixel is not missed.
  paint() {
    const ratio = devicePixelRatio, [low, high] = this.ends, markers = [];
    this.canvas.width = Math.round(this.width * ratio);
    this.canvas.height = Math.round(this.height * ratio);
    const pen = this.canvas.getContext("2d");
    const fill = (colour, i, slot, grow = 0) => {
      const [left, right, top, bottom] = [slot.left - grow, slot.right + grow,
        i * this.rowPixels - grow, (i + 1) * this.rowPixels + grow].map((at) => Math.round(at * ratio));
      pen.fillStyle = colour;
      pen.fillRect(left, top, right - left, bottom - top);
    };
    this.rows.forEach((row, i) => {
      for (const slot of this.slots) {
        const cell = worstCell(row, slot.from, slot.to);
        const share = clamp((this.measure(row, cell) - low) / (high - low), 0, 1);
        if (row.opaque && heldIn(row.layer, slot).length) fill(OPAQUE_COLOUR, i, slot);
        else if (cell.kind > FINITE || isSpike(row, cell)) markers.push({ i, slot, kind: cell.kind });
        else if (cell.kind === FINITE) fill(SHADES[Math.round(255 * share)], i, slot);
      }
    });
    this.markers = markers.sort((a, b) => a.kind - b.kind);
    const grow = (slot) => Math.max(0, MARKER_PIXELS - (slot.right - slot.left)) / 2;
    for (const { i, slot } of markers) fill("#fff", i, slot, grow(slot) + 1);
    for (const { i, slot, kind } of markers)
      fill(FAULTS[kind]?.colour ?? SPIKE_COLOUR, i, slot, grow(slot));
  }

  // Where a position is drawn; `within` goes from 0 at its left edge to 1 at its right.
  shareOf(position, within) {
    const slot = this.slots.find(({ begin, end, gap }) => !gap && begin <= position && position < end);
    if (!slot) return undefined;
    const part = (position + within - slot.begin) / (slot.end - slot.begin);
    return (slot.left + part * (slot.right - slot.left)) / this.width;
  }

  positionAxis() {
    const shown = this.slots.filter((slot) => !slot.gap);
    const tokens = sum(shown, (slot) => slot.end - slot.begin);
    const runs = page.segments
      .map(([begin, end]) => [Math.max(begin, shown[0].begin), Math.min(end, shown.at(-1).end)])
      .filter(([begin, end]) => begin < end);
    const round = ([begin, end]) => roundNumbers(begin, end, ((end - begin) / tokens) * this.width / 70);
    const positions = [...runs.map(([begin]) => begin).reverse(), ...runs.flatMap(round)];
    return xAxis(positions.map((at) => [this.shareOf(at, 0.5), `${at}`]), this.width,
      runs.length > 1 ? "position (gaps are shortened)" : "position");
  }

  drawLegend(hasCheckpoints) {
    const [low, high] = this.ends, unit = this.view.relative ? "×" : "";
    const ticks = [[0, "≤"], [1, "≥"], [0.5, ""]].map(([share, sign]) =>
      [share, `${sign}${power(low + share * (high - low), 3)}${unit}`]);
    const ramp = styled(element("div"),
      { background: `linear-gradient(to right, ${RAMP.map((rgb) => `rgb(${rgb})`)})` });
    this.legend.replaceChildren(...[
      element("span", this.view.relative ? "norm / layer's median" : "norm, log scale"),
      element("div.ramp", ramp, xAxis(ticks, 260)),
      key(SPIKE_COLOUR, `over ${SPIKE_FACTOR}× the layer's median`),
      ...[NAN, INFINITE, ...(page.damage ? [DAMAGED] : [])]
        .map((kind) => key(FAULTS[kind].colour, FAULTS[kind].label)),
      key("absent", "not held"),
      this.rows.some((row) => row.opaque) && key(OPAQUE_COLOUR, "opaque"),
      hasCheckpoints && key("mark", "checkpoint"),
    ].filter(Boolean));
  }

  describe(row, slot) {
    const held = heldIn(row.layer, slot), cell = worstCell(row, slot.from, slot.to);
    const covered = held.length ? held : [[slot.begin, slot.end]];
    const several = sum(covered, ([begin, end]) => end - begin) > 1;
    const place = `layer ${row.layer.number}, position${several ? "s" : ""} ${ranges(covered)}`;
    const at = several ? ` at position ${cell.position}` : "";
    if (!held.length) return [place, "not held"];
    if (row.opaque) return [place, "opaque"];
    if (cell.kind > FINITE) return [place, `${FAULTS[cell.kind].label}${at}`];
    return [place, `${several ? "largest " : ""}norm ${power(cell.log, 5)}${at}`,
      `${power(cell.log - row.median, 3)}× the layer's median`];
  }

  frame(left, right, top, height) {
    this.cursor.hidden = false;
    styled(this.cursor,
      { left: `${left}px`, width: `${right - left}px`, top: `${top}px`, height: `${height}px` });
  }

  point(i, s) {
    this.at = [clamp(i, 0, this.rows.length - 1), clamp(s, 0, this.slots.length - 1)];
    const slot = this.slots[this.at[1]], top = this.at[0] * this.rowPixels;
    const box = this.canvas.getBoundingClientRect();
    this.frame(slot.left, slot.right, top, this.rowPixels);
    const row = this.rows[this.at[0]];
    const position = worstCell(row, slot.from, slot.to).position ?? (slot.gap ? undefined : slot.begin);
    this.view.text?.mark(position, true);
    showTip([...this.describe(row, slot), ...tokenLines(position)], box.left + slot.right, box.top + top);
  }

  // Frames a position's column, or nothing.
  mark(position) {
    const slot = this.slots.find(({ begin, end }) => begin <= position && position < end);
    if (slot) this.frame(slot.left, slot.right, 0, this.height);
    else this.leave();
  }

  leave() {
    tip.hidden = this.cursor.hidden = true;
    this.view.text?.mark();
  }

  slotAt(x) {
    return Math.max(0, this.slots.findLastIndex((slot) => slot.left <= x));
  }

  // A marker stands for its slot in all the pixels that it covers.
  pointAt(x, y) {
    const row = Math.floor(y / this.rowPixels);
    const marker = this.markers.findLast(({ i, slot }) =>
      i === row && Math.abs(x - (slot.left + slot.right) / 2) <= MARKER_PIXELS / 2 + 1);
    const under = this.slotAt(x);
    const exact = this.markers.some(({ i, slot }) => i === row && slot === this.slots[under]);
    this.point(row, marker && !exact ? this.slots.indexOf(marker.slot) : under);
  }

  // The first and the last slot of a drag, or nothing for a click.
  dragged(x) {
    if (this.anchor === undefined || Math.abs(x - this.anchor) < 6) return undefined;
    return [Math.min, Math.max].map((pick) => this.slots[this.slotAt(pick(x, this.anchor))]);
  }

  listen() {
    const { canvas, plot } = this;
    canvas.onpointermove = (event) => {
      const span = this.dragged(event.offsetX);
      this.pointAt(event.offsetX, event.offsetY);
      if (span) this.frame(span[0].left, span[1].right, 0, this.height);
    };
    canvas.onpointerdown = (event) => {
      this.anchor = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
      canvas.onpointermove(event);
    };
    canvas.onpointerup = (event) => {
      const span = this.dragged(event.offsetX);
      if (span && span[0].from < span[1].to) this.view.change({ from: span[0].from, to: span[1].to });
    };
    canvas.onlostpointercapture = () => (this.anchor = undefined);
    canvas.onpointerleave = (event) => event.pointerType === "touch" || this.leave();
    plot.onblur = () => this.leave();
    plot.onkeydown = (event) => {
      const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
      if (!move) return;
      event.preventDefault();
      this.point(...move.map((by, axis) => (this.at ? this.at[axis] + by : 0)));
    };
  }
}
