// The numbers behind a heat map. report/cell.h describes a cell. Norms are logarithms to base 2.

const [EMPTY, FINITE, INFINITE, NAN, DAMAGED] = [0, 1, 2, 3, 4];
const KIND_BITS = 3;
const SPIKE_FACTOR = 8;

// Each is {begin, end, segment}.
function gridColumns() {
  const columns = [];
  page.segments.forEach(([first, last], segment) => {
    for (let begin = first; begin < last; begin += page.step)
      columns.push({ begin, end: Math.min(begin + page.step, last), segment });
  });
  return columns;
}

const quantile = (sorted, share) => sorted[Math.round(share * (sorted.length - 1))];
const isPlain = (cell) => cell.kind === FINITE && cell.log > -Infinity;
const isSpike = (row, cell) => isPlain(cell) && cell.log - row.median > Math.log2(SPIKE_FACTOR);

// An opaque row has no cells.
function gridRow({ layer, cells: encoded }, columns) {
  const row = { layer: page.session.layers[layer], cells: [], opaque: encoded === undefined };
  if (row.opaque) return row;
  const text = atob(encoded), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const view = new DataView(bytes.buffer);
  row.cells = columns.map(({ begin }, i) => {
    const word = view.getUint32(8 * i + 4, true);
    const kind = word & ((1 << KIND_BITS) - 1);
    return { kind, log: view.getFloat32(8 * i, true), position: begin + (word >>> KIND_BITS) };
  });
  const logs = new Float32Array(row.cells.filter(isPlain).map((cell) => cell.log));
  row.median = quantile(logs.sort(), 0.5) ?? 0;
  return row;
}

function worstCell(row, from, to) {
  let worst = { kind: EMPTY, log: 0 };
  for (const cell of row.cells.slice(from, to))
    if (cell.kind > worst.kind || (cell.kind === worst.kind && cell.log > worst.log)) worst = cell;
  return worst;
}

// The ends of the colour scale. They follow the bulk of the cells, whatever a few outliers do.
function scaleEnds(rows, measure) {
  const logs = [];
  for (const row of rows) for (const cell of row.cells) if (isPlain(cell)) logs.push(measure(row, cell));
  if (!logs.length) return [-1, 1];
  const sorted = new Float32Array(logs).sort();
  const [low, lower, upper, high] = [0.005, 0.25, 0.75, 0.995].map((at) => quantile(sorted, at));
  const reach = 2 * (upper - lower);
  const ends = [Math.max(low, lower - reach), Math.min(high, upper + reach)];
  return ends[1] - ends[0] > 0.01 ? ends : [ends[0] - 1, ends[1] + 1];
}

// Divides `width` pixels among the columns [from, to). A slot is one or more columns, or the gap
// between two segments.
function gridSlots(columns, from, to, width) {
  const MIN_PIXELS = 2, GAP_PIXELS = 14;
  const room = width - GAP_PIXELS * (columns[to - 1].segment - columns[from].segment);
  const together = Math.ceil((MIN_PIXELS * (to - from)) / Math.max(room, MIN_PIXELS));
  const slots = [];
  for (let i = from; i < to; i++) {
    const { begin, end, segment } = columns[i], last = slots.at(-1);
    if (last?.segment === segment && last.to - last.from < together) {
      Object.assign(last, { to: i + 1, end });
      continue;
    }
    if (last && last.segment !== segment)
      slots.push({ from: i, to: i, begin: last.end, end: begin, gap: true });
    slots.push({ from: i, to: i + 1, begin, end, segment });
  }
  const pixels = room / slots.filter((slot) => !slot.gap).length;
  let x = 0;
  for (const slot of slots) {
    slot.left = x;
    slot.right = x += slot.gap ? GAP_PIXELS : pixels;
  }
  return slots;
}

function heldIn(layer, { begin, end }) {
  return layer.held
    .map(([first, last]) => [Math.max(first, begin), Math.min(last, end)])
    .filter(([first, last]) => first < last);
}
