// The page of a store.

const PAGE_ROWS = 20;
const TOP_ROWS = 10;
const WORTH_GIVING_BACK = 1 << 20;
const MISSES = {
  new_tokens: "Had tokens that were not in the store",
  other_model: "Found a cache of another model, layout or scope",
  cannot_go_back: "Lacked a checkpoint where the prompt diverged",
  evicted: "Needed tokens that a window or a trim had evicted",
  unsound: "Found damaged rows, a NaN or an infinity",
};

const ownBytes = (session) => session.bytes - session.shared_bytes;
const sharedBytes = (session) => session.shared_bytes;
const idleMs = (session) => Math.max(0, page.made_ms - session.used_ms);
const modelText = ({ model, source }) =>
  `${model || "unknown"}${source && source !== model ? ` (${source})` : ""}`;
const largest = (items, measure) => [...items].sort((a, b) => measure(b) - measure(a));

function damagedSessions(damaged) {
  const one = (session) => element("p", isolated(session.name), ": ", spelled(session.error));
  return element("div.alarm",
    element("p", element("strong", count(damaged.length, "damaged session"))),
    damaged.slice(0, TOP_ROWS).map(one),
    note("This lists all damage. With --repair, it keeps what is sound."),
    command("verify"));
}

function reuseSection({ resumes, tokens_asked: asked, tokens_reused: reused, hits, misses }) {
  if (!resumes) return section("Reuse", element("p", "No prompt has been resumed from this store."));
  const tokens = bar([["shared", reused], ["absent", asked - reused]], asked);
  tokens.classList.add("whole");
  const outcomes = [["Found the whole prompt", hits, "shared"],
    ...Object.entries(misses).map(([reason, times]) => [MISSES[reason], times, "own"])];
  const row = ([label, times, look]) => [label, whole(times), bar([[look, times]], resumes)];
  return section("Reuse", tokens,
    element("div.legend",
      key("shared", `from the store: ${count(reused, "prompt token")}`),
      key("absent", `computed: ${whole(asked - reused)}`)),
    element("div.resumes", table("lrl", [`Of ${count(resumes, "resume")}`, "", ""],
      outcomes.filter(([, times]) => times).map(row))),
    note("A resume that lacks the end of its prompt still reuses the beginning. ",
      "A process reports its resumes when it next changes or closes the store."));
}

function turnover({ bytes_written: written, evicted_bytes: evicted, evictions, shortenings, damage }) {
  return [
    element("p", `${size(written)} has been written. `,
      !evictions && !shortenings ? "Nothing has been evicted." : [
        `The budget, the margin and gc have evicted ${size(evicted)}: ${count(evictions, "whole session")}`,
        shortenings > 0 && `, and a session's last tokens ${count(shortenings, "time")}`, "."]),
    ...(damage ? [
      element("p", `Resumes and saves have met damage ${count(damage, "time")}. This tells whether any is left:`),
      command("verify")] : [])];
}

function diskSection(sessions) {
  const { live_bytes: live, disk_bytes: disk, counters, processes } = page.store;
  const own = Math.min(live, sum(sessions, ownBytes));
  const free = Math.max(0, disk - live);
  const parts = bar([["own", own], ["shared", live - own], ["absent", free]], live + free);
  parts.classList.add("whole");
  const lagging = (process) => element("p",
    `Process ${process.pid ?? process.own_pid} has a snapshot that is `,
    `${count(process.commits_behind, "commit")} old. Space freed since then cannot be reused.`);
  return section("On disk", parts,
    element("div.legend",
      key("own", `in one session: ${size(own)}`),
      key("shared", `shared blocks and bookkeeping: ${size(live - own)}`),
      key("absent", `free, and LMDB's own pages: ${size(free)}`)),
    turnover(counters),
    processes.filter((process) => process.commits_behind).map(lagging),
    free < WORTH_GIVING_BACK ? element("p", "There is little free space to give back.") : [
      element("p", `Free space is used again. This erases deleted data, and gives up to ${size(free)} `,
        "back to the disk, while the store is in use:"),
      command("gc")]);
}

function modelSection(sessions) {
  const models = new Map(sessions.map((session) => [modelText(session), []]));
  for (const session of sessions) models.get(modelText(session)).push(session);
  const bytes = ([, members]) => sum(members, (session) => session.bytes);
  const top = largest(models, bytes).slice(0, TOP_ROWS);
  const row = ([model, members]) => {
    const own = sum(members, ownBytes), shared = sum(members, sharedBytes);
    return [isolated(model), whole(members.length), size(own), size(shared),
      bar([["own", own], ["shared", shared]], bytes(top[0]))];
  };
  return section("By model",
    table("lrrrl", ["Model", "Sessions", "Own", "Shared", ""], top.map(row)),
    note(models.size > top.length && `These are the largest of ${count(models.size, "model")}. `,
      sessions.some(sharedBytes) && "A shared block counts once for each session that uses it."));
}

function sharedSection(sessions) {
  const sharers = sessions.filter(sharedBytes);
  if (!sharers.length) return section("Shared", element("p", "No sessions share blocks."));
  const saved = sum(sessions, (session) => session.bytes) - page.store.live_bytes;
  return section("Shared", element("p",
    `Shared blocks make up ${size(sum(sharers, sharedBytes))} of the size of `,
    `${count(sharers.length, "session")}. `,
    saved > 0 && `Sharing saves at least ${size(saved)}. `,
    "Deleting a session frees its own bytes; a shared block goes with its last user."));
}

function staleSection(sessions) {
  const total = sum(sessions, ownBytes);
  const groups = [1, 7, 30, 90].map((days) => {
    const stale = sessions.filter((one) => !one.pinned && idleMs(one) >= days * DAY_MS);
    return { days, stale, bytes: sum(stale, ownBytes) };
  }).filter(({ stale }) => stale.length);
  if (!groups.length)
    return section("Stale", element("p", "Every session is pinned, or was used in the last day."));
  const row = ({ days, stale, bytes }) =>
    [`${count(days, "day")} or more`, whole(stale.length), size(bytes), bar([["stale", bytes]], total)];
  const advised = groups.findLast(({ days }) => days <= 30);
  return section("Stale",
    table("lrrl", ["Not pinned, and unused for", "Sessions", "Own", ""], groups.map(row)),
    element("p", `Without --dry-run, this drops ${count(advised.stale.length, "session")} and `,
      `frees ${size(advised.bytes)}, and the blocks that only they share:`),
    command("gc", `--older-than ${advised.days}d --dry-run`));
}

function sessionRow(session, most) {
  const notes = [session.pinned && "pinned",
    session.checkpoint_count && count(session.checkpoint_count, "checkpoint"),
    session.scope && `scope ${spelled(session.scope)}`];
  const label = session.label && element("div.faint", isolated(session.label.slice(0, 100)));
  return [element("div", isolated(session.name), label), isolated(modelText(session)),
    whole(session.seq_len),
    size(ownBytes(session)), size(session.shared_bytes), age(idleMs(session)),
    bar([["own", ownBytes(session)], ["shared", session.shared_bytes]], most),
    notes.filter(Boolean).join(", ")];
}

function sessionSection(sessions) {
  const byText = (text) => (a, b) => (text(a) > text(b)) - (text(a) < text(b));
  const descending = (measure) => (a, b) => measure(b) - measure(a);
  const orders = {
    Name: byText((one) => one.name), Model: byText(modelText), Tokens: descending((one) => one.seq_len),
    Own: descending(ownBytes), Shared: descending(sharedBytes), Used: descending(idleMs),
    Size: descending((one) => one.bytes),
  };
  const most = largest(sessions, (session) => session.bytes)[0].bytes;
  const search = Object.assign(element("input"),
    { type: "search", placeholder: "Name, label or model", ariaLabel: "Filter by name, label or model" });
  const list = element("div.sessions");
  let order = "Size", shown = PAGE_ROWS;
  const button = (label, act) =>
    Object.assign(element("button", label), { onclick: () => { act(); draw(); } });

  function draw() {
    const wanted = search.value.toLowerCase();
    const found = sessions
      .filter((one) => spelled(`${one.name} ${modelText(one)} ${one.label ?? ""}`).toLowerCase().includes(wanted))
      .sort(orders[order]);
    const titles = Object.keys(orders);
    const grid = table("llrrrrll",
      [...titles.map((title) => button(title, () => (order = title))), "Notes"],
      found.slice(0, shown).map((session) => sessionRow(session, most)));
    grid.querySelectorAll("th")[titles.indexOf(order)].ariaSort = "other";
    list.replaceChildren(grid, note(
      `${whole(Math.min(shown, found.length))} of ${count(found.length, "session")} `,
      found.length > shown && button("Show more", () => (shown *= 4))));
  }

  search.oninput = draw;
  draw();
  const biggest = largest(sessions.filter((one) => !one.pinned && ownBytes(one)), ownBytes)[0];
  return section("What takes the space",
    element("div.controls", search, element("div.legend", key("own", "own"), key("shared", "shared"))),
    list,
    biggest && [
      element("p", `Of those that are not pinned, deleting this one frees the most, ${size(ownBytes(biggest))}:`),
      command("rm", "", biggest.name)]);
}

function storePage() {
  const { store } = page;
  const { tokens_asked: asked, tokens_reused: reused } = store.counters;
  const sound = page.sessions.filter((session) => !session.error);
  const damaged = page.sessions.filter((session) => session.error);
  return [
    element("h1", isolated(page.path)),
    figures([["Sessions", whole(page.sessions.length)],
      ["Tokens reused", asked ? `${(100 * reused / asked).toFixed(1)}%` : "none yet"],
      ["On disk", size(store.disk_bytes)], ["Live data", size(store.live_bytes)],
      ["Budget", store.budget ? size(store.budget) : "none"], ["Disk margin", size(store.margin)]]),
    damaged.length > 0 && damagedSessions(damaged),
    page.sessions.length === 0 && element("p", "The store has no sessions."),
    reuseSection(store.counters),
    diskSection(sound),
    ...(sound.length ? [sessionSection, sharedSection, staleSection, modelSection] : [])
      .map((part) => part(sound)),
  ];
}
