// The page of a store.

const PAGE_ROWS = 20;
const TOP_ROWS = 10;
const WORTH_COMPACTING = 1 << 20;

const ownBytes = (session) => session.bytes - session.shared_bytes;
const sharedBytes = (session) => session.shared_bytes;
const idleMs = (session) => Math.max(0, page.made_ms - session.used_ms);
const modelName = (model) => (model ? isolated(model) : "unknown");
const largest = (items, measure) => [...items].sort((a, b) => measure(b) - measure(a));

function damagedSessions(damaged) {
  const one = (session) => element("p", isolated(session.name), ": ", spelled(session.error));
  return element("div.alarm",
    element("p", element("strong", count(damaged.length, "damaged session"))),
    damaged.slice(0, TOP_ROWS).map(one),
    note("This lists all damage. With --repair, it keeps what is sound."),
    command("verify"));
}

function fileSection(sessions) {
  const { live_bytes: live, file_bytes: file, processes } = page.store;
  const own = Math.min(live, sum(sessions, ownBytes));
  const free = Math.max(0, file - live);
  const parts = bar([["own", own], ["shared", live - own], ["absent", free]], live + free);
  parts.classList.add("whole");
  const lagging = (process) => element("p",
    `Process ${process.pid ?? process.own_pid} has a snapshot that is `,
    `${count(process.commits_behind, "commit")} old. Space freed since then cannot be reused.`);
  return section("The file", parts,
    element("div.legend",
      key("own", `in one session: ${size(own)}`),
      key("shared", `shared blocks and bookkeeping: ${size(live - own)}`),
      key("absent", `free, and LMDB's own pages: ${size(free)}`)),
    processes.filter((process) => process.commits_behind).map(lagging),
    free < WORTH_COMPACTING ? element("p", "There is little free space to give back.") : [
      element("p", `Free space is used again. This gives up to ${size(free)} back to the disk, `,
        "while no other process has the store open:"),
      command("compact")]);
}

function modelSection(sessions) {
  const models = new Map(sessions.map((session) => [session.model, []]));
  for (const session of sessions) models.get(session.model).push(session);
  const bytes = ([, members]) => sum(members, (session) => session.bytes);
  const top = largest(models, bytes).slice(0, TOP_ROWS);
  const row = ([model, members]) => {
    const own = sum(members, ownBytes), shared = sum(members, sharedBytes);
    return [modelName(model), whole(members.length), size(own), size(shared),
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
  return [isolated(session.name), modelName(session.model), whole(session.seq_len),
    size(ownBytes(session)), size(session.shared_bytes), age(idleMs(session)),
    bar([["own", ownBytes(session)], ["shared", session.shared_bytes]], most),
    notes.filter(Boolean).join(", ")];
}

function sessionSection(sessions) {
  const byText = (field) => (a, b) => (a[field] > b[field]) - (a[field] < b[field]);
  const descending = (measure) => (a, b) => measure(b) - measure(a);
  const orders = {
    Name: byText("name"), Model: byText("model"), Tokens: descending((one) => one.seq_len),
    Own: descending(ownBytes), Shared: descending(sharedBytes), Used: descending(idleMs),
    Size: descending((one) => one.bytes),
  };
  const most = largest(sessions, (session) => session.bytes)[0].bytes;
  const search = Object.assign(element("input"),
    { type: "search", placeholder: "Name or model", ariaLabel: "Filter by name or model" });
  const list = element("div.sessions");
  let order = "Size", shown = PAGE_ROWS;
  const button = (label, act) =>
    Object.assign(element("button", label), { onclick: () => { act(); draw(); } });

  function draw() {
    const wanted = search.value.toLowerCase();
    const found = sessions
      .filter((one) => spelled(`${one.name} ${one.model}`).toLowerCase().includes(wanted))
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
  const sound = page.sessions.filter((session) => !session.error);
  const damaged = page.sessions.filter((session) => session.error);
  return [
    element("h1", isolated(page.path)),
    figures([["Sessions", whole(page.sessions.length)], ["File", size(store.file_bytes)],
      ["Live data", size(store.live_bytes)], ["Budget", store.budget ? size(store.budget) : "none"]]),
    damaged.length > 0 && damagedSessions(damaged),
    page.sessions.length === 0 && element("p", "The store has no sessions."),
    fileSection(sound),
    ...(sound.length ? [sessionSection, sharedSection, staleSection, modelSection] : [])
      .map((part) => part(sound)),
  ];
}
