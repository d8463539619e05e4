// The SQL console. In a file there is no engine to ask, so it shows the SQL and how to run it.

const FIRST_QUERY =
  "SELECT client,\n  count(*) AS retries,\n  round(median(gap), 2) AS median_gap\nFROM attempts\nWHERE confident AND attempt > 1\nGROUP BY client\nORDER BY retries DESC\nLIMIT 20";
const ROWS_SHOWN = 1000;

/** Edits not yet run, and the SQL that they began from, so that a change of range or theme keeps them. */
let draft = { of: "", text: "" };

/** @param {unknown} value */
function cellText(value) {
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

/** @param {QueryResult} result */
function resultTable({ columns, rows, truncated, seconds }) {
  const shown = rows.slice(0, ROWS_SHOWN);
  const kinds = columns.map((column) => (shown.some((row) => typeof row[column] === "number") ? "number" : ""));
  const cell = (/** @type {string} */ column, /** @type {unknown} */ value) => {
    if (value === null || value === undefined) return el("span", "hint", "null");
    return column === "client" && typeof value === "string" ? clientLink(value) : cellText(value);
  };
  const head = columns.map((column, index) => el("th", { scope: "col", class: kinds[index] }, column));
  const body = shown.map((row) =>
    el(
      "tr",
      "",
      columns.map((column, index) => el("td", kinds[index], cell(column, row[column]))),
    ),
  );
  const isPartial = truncated || rows.length > shown.length;
  return [
    hint(isPartial && "The first ", `${counted(shown.length, "row")}, in ${duration(seconds)}`),
    el(
      "div",
      { class: "scroll result", tabindex: 0, role: "region", "aria-label": "Result" },
      el("table", "", el("thead", "", el("tr", "", head)), el("tbody", "", body)),
    ),
  ];
}

/** @param {string} text */
function downloadCsv(text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  el("a", { href, download: "retryscope.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), MINUTE);
}

function cutDownloadNotice() {
  const remedy =
    "The daemon stops at 64 MiB, or at `query_rows` rows if that is set. To get them all, download shorter time " +
    "ranges one by one, or run `retryscope query SQL DATA_DIR --output csv` on the daemon's machine.";
  return el(
    "div",
    { class: "verdict warning", role: "alert" },
    el("b", "", "The download is cut: it has only the first rows."),
    el("p", "", prose(remedy)),
  );
}

/**
 * A query with no range would read the whole store, where the rest of the page shows a live log's last hour.
 * @param {Health | null} health
 */
function queryRange(health) {
  const range = requestedRange(health);
  if (Object.keys(range).length > 0 || !health?.last_at || health.state === "finished") return range;
  return { from: Date.parse(health.last_at) - HOUR + SECOND };
}

/** @param {HTMLTextAreaElement} editor */
function queryControls(editor) {
  const output = el("div", { class: "stack", "aria-live": "polite" });
  const downloadOutcome = el("div", { hidden: "" });
  const failure = (/** @type {unknown} */ error) => el("pre", { class: "error", role: "alert" }, messageOf(error));
  const ask = (/** @type {object} */ more) =>
    request("POST", "query", { sql: editor.value, ...queryRange(shared.health), ...more });
  let latest = 0;

  const run = async () => {
    const turn = ++latest;
    draft = { of: "", text: "" };
    history.replaceState(null, "", linkWith({ sql: editor.value }));
    drawHeader();
    downloadOutcome.hidden = true;
    repaint(output, hint("Running…"));
    const content = await ask({}).then(({ text }) => resultTable(JSON.parse(text)), failure);
    if (turn === latest) repaint(output, content);
  };

  const download = async () => {
    downloadOutcome.hidden = true;
    const problem = await ask({ format: "csv" }).then(({ text, headers }) => {
      downloadCsv(text);
      return headers.get("x-truncated") === "true" && cutDownloadNotice();
    }, failure);
    repaint(downloadOutcome, problem);
    downloadOutcome.hidden = !problem;
  };
  editor.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    run();
  });
  queueMicrotask(run);
  const buttons = [
    el("button", { class: "primary", onclick: run }, "Run"),
    el("button", { onclick: download }, "Download CSV"),
  ];
  return [
    el("div", "inline", buttons, hint("Ctrl+Enter runs it. Queries only read, and cover the selected time range.")),
    downloadOutcome,
    output,
  ];
}

/** @param {HTMLTextAreaElement} editor */
function offlineControls(editor) {
  const command = () => `retryscope query -- '${editor.value.replaceAll("'", "'\\''")}' `;
  return el(
    "div",
    "inline",
    copyButton("Copy as a command", command),
    hint(
      prose("This file holds results, not the logs. Run the SQL with `retryscope query SQL PATH…` where the logs are."),
    ),
  );
}

/** @param {Schema} schema */
function referenceCards({ tables, reports, rules }) {
  const link = (/** @type {string} */ name, /** @type {string} */ sql) =>
    el("a", { href: viewLink({ view: "sql", sql }) }, name);
  const entry = (/** @type {Child} */ name, /** @type {string} */ about) => el("li", "", name, hint(prose(about)));
  const tableFold = (/** @type {Schema["tables"][number]} */ { name, about, columns }) =>
    fold(`table ${name}`, el("code", "", name), () => [
      hint(prose(about), " ", link("See some rows", `SELECT * FROM ${name} LIMIT 100`)),
      el(
        "ul",
        "reference",
        columns.map((column) => entry(el("code", "", column.name), column.about)),
      ),
    ]);
  const ruleList = () =>
    el(
      "ul",
      "reference",
      rules.map(({ name, finds, sql }) => entry(link(name, sql), finds)),
    );
  return [
    card(
      "Named reports",
      null,
      el(
        "ul",
        "reference scroll",
        reports.map(({ name, about, sql }) => entry(link(name, sql), about)),
      ),
    ),
    card("Tables", null, el("div", "", tables.map(tableFold))),
    card("Rules", null, fold("rules", `The SQL of ${counted(rules.length, "rule")}`, ruleList)),
  ];
}

/** @param {Schema} schema */
function consoleView(schema) {
  const linked = () => currentRoute().sql || FIRST_QUERY;
  const sql = draft.of === linked() ? draft.text : linked();
  const rows = Math.min(20, Math.max(7, sql.split("\n").length + 1));
  const editor = el(
    "textarea",
    { "aria-label": "SQL", rows, spellcheck: false, autocapitalize: "off", wrap: "off" },
    sql,
  );
  editor.addEventListener("input", () => (draft = { of: linked(), text: editor.value }));
  const query = card("Query", null, editor, embedded ? offlineControls(editor) : queryControls(editor));
  return el("div", "columns wide-left top-aligned", query, el("div", "stack", referenceCards(schema)));
}
