// Numbers, names and commands as people read them.

const UNPRINTABLE = /[\p{Cc}\p{Bidi_Control}\u2028\u2029\ufeff]/gu;
// In a token, these too: they look like a space or like nothing.
const INVISIBLE = /[\xa0\xad\u034f\u180e\u2000-\u200d\u202f\u205f-\u2064\u3000\ufe00-\ufe0f\u{e0000}-\u{e01ef}]/gu;
const DAY_MS = 86400000;

const hex = (number, digits) => number.toString(16).padStart(digits, "0");
const whole = (number) => number.toLocaleString("en-US");
const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const clamp = (number, low, high) => Math.min(Math.max(number, low), high);
const date = (ms) => `${new Date(ms).toISOString().slice(0, 16).replace("T", " ")} UTC`;

function escaped(character) {
  const code = character.codePointAt(0);
  const short = { "\n": "\\n", "\r": "\\r", "\t": "\\t" }[character];
  if (code > 0xffff) return `\\U${hex(code, 8)}`;
  return short ?? (code < 128 ? `\\x${hex(code, 2)}` : `\\u${hex(code, 4)}`);
}

const spelled = (text) => text.replace(UNPRINTABLE, escaped);
const visible = (token) => spelled(token).replace(INVISIBLE, escaped);
const quoted = (token) => `"${visible(token.replace(/["\\]/g, "\\$&"))}"`;

function shellWord(text) {
  if (/^[\w./-]+$/.test(text)) return text;
  const bytes = (character) =>
    Array.from(new TextEncoder().encode(character), (byte) => `\\x${hex(byte, 2)}`).join("");
  const quoted = text.replaceAll("'", "'\\''");
  return `'${quoted.replace(UNPRINTABLE, (character) => `'$'${bytes(character)}''`)}'`;
}

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; bytes >= 1023.95 && unit + 1 < units.length; unit++) bytes /= 1024;
  return `${bytes.toFixed(unit ? 1 : 0)} ${units[unit]}`;
}

function age(ms) {
  const units = [[DAY_MS, "day"], [3600000, "hour"], [60000, "minute"]];
  const unit = units.find(([length]) => ms >= length);
  return unit ? `${count(Math.floor(ms / unit[0]), unit[1])} ago` : "just now";
}

function ranges(list) {
  const one = ([begin, end]) => (end - begin > 1 ? `${begin}-${end - 1}` : `${begin}`);
  return list.map(one).join(", ") || "none";
}

// The number with this logarithm to base 2, even one that a double cannot hold.
function power(log, digits) {
  if (log === -Infinity) return "0";
  if (Math.abs(log) < 16) return `${Number((2 ** log).toPrecision(digits))}`;
  const exponent = Math.floor(log * Math.log10(2));
  return `${Number((10 ** (log * Math.log10(2) - exponent)).toPrecision(digits))}e${exponent}`;
}

// About `wanted` round whole numbers in [begin, end).
function roundNumbers(begin, end, wanted) {
  const rough = Math.max(1, (end - begin) / Math.max(1, wanted));
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
  const numbers = [];
  for (let at = Math.ceil(begin / step) * step; at < end; at += step) numbers.push(at);
  return numbers;
}
