// The page's state is the URL's hash, so that a link shows the same view.

/** @typedef {Partial<Record<"view" | "client" | "sql" | "from" | "to" | "last" | "theme", string | number | null>>} Changes */

/** @type {Record<string, { label: string, length: number }>} */
const PRESETS = {
  "5m": { label: "Last 5 minutes", length: 5 * MINUTE },
  "15m": { label: "Last 15 minutes", length: 15 * MINUTE },
  "6h": { label: "Last 6 hours", length: 6 * HOUR },
  "24h": { label: "Last 24 hours", length: DAY },
  "7d": { label: "Last 7 days", length: 7 * DAY },
  all: { label: "All stored data", length: Infinity },
};

/** @type {Changes} */
const NO_RANGE = { from: null, to: null, last: null };

function currentRoute() {
  const hash = new URLSearchParams(location.hash.slice(1));
  const time = (/** @type {string} */ name) =>
    /^\d{1,14}$/.test(hash.get(name) ?? "") ? Number(hash.get(name)) : null;
  const [from, to, last] = [time("from"), time("to"), hash.get("last") ?? ""];
  return {
    view: hash.has("client") ? "client" : (hash.get("view") ?? "overview"),
    client: hash.get("client") ?? "",
    sql: hash.get("sql") ?? "",
    theme: hash.get("theme"),
    from,
    to: to !== null && to > (from ?? 0) ? to : null,
    preset: !embedded && from === null && Object.hasOwn(PRESETS, last) ? PRESETS[last] : null,
  };
}

/** @param {Changes} changes A null removes its key. */
function linkWith(changes) {
  const hash = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) hash.delete(name);
    else hash.set(name, String(value));
  }
  return `#${hash}`;
}

/**
 * A link to another view of the same time range.
 * @param {Changes} changes
 */
function viewLink(changes) {
  return linkWith({ view: null, client: null, sql: null, ...changes });
}

/** @param {Span} span */
function rangeLink({ from, to }) {
  return linkWith({ last: null, from: Math.floor(from / SECOND) * SECOND, to: Math.ceil(to / SECOND) * SECOND });
}

/** @param {Episode} episode */
function spanOf({ from, to }) {
  return { from: Date.parse(from), to: Date.parse(to) };
}

/**
 * @param {Span} one
 * @param {Span} other
 */
function overlap(one, other) {
  return one.from < other.to && other.from <= one.to;
}
