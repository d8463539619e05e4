// Data health: what was read, what was not, and what therefore cannot be judged.

/** @type {Record<Health["state"], Label & { about: string }>} */
const DATA_STATES = {
  live: { label: "Live", tone: "good", about: "Log lines are arriving." },
  degraded: {
    label: "Partly blind",
    tone: "warning",
    about: "Some lines are arriving, but not all the traffic is being judged, so a storm could be missed.",
  },
  finished: {
    label: "Finished export",
    tone: "info",
    about: "The log is an export of the past, and nothing new is arriving.",
  },
  loading: { label: "Loading", tone: "unknown", about: "The daemon is still reading its logs." },
  stale: {
    label: "Stale data",
    tone: "warning",
    about: "The log has gone quiet or fallen behind, so a storm could be missed.",
  },
  no_data: { label: "No data", tone: "unknown", about: "No request has been read, so nothing can be judged." },
};

/** @type {Record<Source["status"], Tone>} */
const SOURCE_TONES = { live: "good", silent: "warning", unreadable: "warning", behind: "warning", idle: "unknown" };

/** @param {Health} health */
function hasUndeliveredAlerts({ notifiers }) {
  return notifiers.some((notifier) => notifier.last_error !== null);
}

/**
 * The daemon's state in a word. It is good only while there is no problem at all.
 * @param {Health} health
 * @returns {Label & { about: string }}
 */
function stateOf(health) {
  const state = DATA_STATES[health.state];
  if (health.state !== "live") return state;
  if (hasUndeliveredAlerts(health)) {
    const about = "Log lines are arriving, but alerts are not reaching a receiver.";
    return { label: "Alerts undelivered", tone: "warning", about };
  }
  if (health.problems.length === 0) return state;
  return { label: "Needs attention", tone: "warning", about: "Log lines are arriving, but something is wrong." };
}

/** @param {Lines} input */
function lineTiles({ lines, used, skipped }) {
  const lost = Object.values(skipped).reduce((sum, size) => sum + size, 0);
  return [
    tile("Lines read", count(lines), `${count(used)} used`),
    tile("Skipped", count(lost), lines ? `${percent(lost / lines)} of the lines` : ""),
  ];
}

/** @param {Lines} input */
function skippedCard({ skipped, skipped_examples }) {
  const rows = Object.entries(skipped).map(([reason, size]) => {
    const examples = skipped_examples.filter((example) => example.reason === reason).slice(0, 3);
    const where = examples.map(({ source, line, text }) =>
      el("p", "", el("span", "hint", `${source}:${line} `), el("code", "", text)),
    );
    return [spaced(reason), count(size), where];
  });
  return card(
    "Skipped lines",
    null,
    rows.length ? table(["Reason", "#Lines", "Examples"], rows) : hint("No line was skipped."),
  );
}

/**
 * @param {NotJudged[]} rules
 * @param {boolean} hasData
 */
function notJudgedCard(rules, hasData) {
  const title = "Rules that cannot judge";
  if (!hasData) return card(title, null, hint("No rule can judge until there are requests."));
  if (rules.length === 0) return card(title, null, hint("Every rule could judge this log."));
  const rows = rules.map(({ rule, reason, failed }) => [
    spaced(rule),
    [failed && badge("critical", "failed"), " ", reason],
  ]);
  const advice = hint(
    prose("Their silence is not an all-clear. `retryscope inspect` prints the log fields that they need."),
  );
  return card(title, null, table(["Rule", "Why"], rows), advice);
}

/** @param {Source} source */
function sourceStatus({ status, unreadable_share, clock_offset_seconds: offset }) {
  return [
    badge(SOURCE_TONES[status], status),
    unreadable_share !== null && hint(`${percent(unreadable_share)} of its latest lines`),
    offset !== null && hint(`Stamps ${duration(Math.abs(offset))} ${offset < 0 ? "ahead" : "behind"}`),
  ];
}

/** @param {Source[]} sources */
function sourcesCard(sources) {
  // Those in trouble come first, so that none is folded away.
  const isInTrouble = (/** @type {Source} */ source) =>
    SOURCE_TONES[source.status] === "warning" || source.error !== null;
  const ordered = [...sources.filter(isInTrouble), ...sources.filter((source) => !isInTrouble(source))];
  const rows = ordered.map((source) => [
    [el("code", "", source.name), source.error && el("div", "error", source.error)],
    sourceStatus(source),
    source.kind,
    count(source.lines),
    bytes(source.bytes_behind),
    source.silent_seconds === null ? "–" : duration(Math.round(source.silent_seconds)),
  ]);
  const headings = ["Source", "Status", "Kind", "#Lines", "#Left to read", "#Silent for"];
  const draw = (/** @type {Child[][]} */ some) => table(headings, some);
  return card("Sources", null, rows.length ? firstFew("source", rows, 20, draw) : hint("No source has sent anything."));
}

/** @param {Health["notifiers"]} notifiers */
function notifiersCard(notifiers) {
  const rows = notifiers.map(({ name, sent, failed, dropped, queued, last_error }) => [
    [name, last_error && el("div", "error", last_error)],
    ...[sent, failed, dropped, queued].map(count),
  ]);
  const none = hint("None is configured, so alerts reach only this page and the metrics.");
  return card(
    "Notifiers",
    null,
    rows.length ? table(["Notifier", "#Sent", "#Failed", "#Dropped", "#Queued"], rows) : none,
  );
}

/**
 * @param {Label & { about: string }} state
 * @param {string | null} from
 * @param {string | null} to
 * @param {string[]} problems
 */
function healthHeading({ label, tone, about }, from, to, problems) {
  return el(
    "section",
    { class: `verdict ${problems.length ? "warning" : tone}`, "aria-label": "State of the data" },
    el("div", "inline", badge(tone, label), from && to && el("span", "hint", `Requests from ${period(from, to)}`)),
    el("h1", "", about),
    problems.map((problem) => el("p", "caveat", prose(problem))),
  );
}

/** @param {Health} health */
function healthView(health) {
  const age = (/** @type {number | null} */ seconds) =>
    seconds === null ? "–" : duration(Math.max(0, Math.round(seconds)));
  return [
    healthHeading(stateOf(health), health.first_at, health.last_at, health.problems),
    el(
      "dl",
      "tiles",
      tile("Lag", age(health.lag_seconds), "since the newest request"),
      tile("Rules last ran", age(health.evaluated_seconds_ago), "ago"),
      lineTiles(health),
      tile("Late lines", count(health.late_lines), "arrived long after their time"),
      tile("Stored", bytes(health.stored_bytes), "on disk"),
    ),
    sourcesCard(health.sources),
    el(
      "div",
      "columns",
      notJudgedCard(health.not_judged, health.used > 0 || health.last_at !== null),
      skippedCard(health),
    ),
    notifiersCard(health.notifiers),
  ];
}

/** @param {Analysis} report */
function fileHealthView({ input, not_judged, summary }) {
  const about = `A snapshot of ${counted(input.lines, "log line")}. It does not refresh.`;
  return [
    healthHeading({ label: "Saved report", tone: "info", about }, input.from, input.to, [
      ...input.failures,
      ...summary.caveats,
    ]),
    el("dl", "tiles", lineTiles(input), tile("Read as", input.formats.join(", ") || "–", "the log format")),
    el("div", "columns", notJudgedCard(not_judged, summary.requests > 0), skippedCard(input)),
  ];
}

/** @param {Health} health */
function noDataView({ lines }) {
  const advice = lines
    ? `${counted(lines, "line")} arrived, but none could be read as a request.`
    : "Name a log with `retryscope serve PATH`, post lines to `/api/v1/logs`, or watch a storm with `retryscope serve --demo`.";
  const more = el("a", { href: viewLink({ view: "health" }), class: "button" }, "See the sources");
  return emptyState("No data yet", hint(prose(advice)), more);
}
