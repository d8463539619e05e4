// The pieces that every view is made of.

/** The keys of the open folds, so that a refresh leaves them open. */
const openFolds = new Set();

/**
 * @param {string} title
 * @param {Child} aside Set to the right of the title.
 * @param {Child[]} content
 */
function card(title, aside, ...content) {
  return el("section", { class: "card", "aria-label": title }, el("header", "", el("h2", "", title), aside), content);
}

/**
 * Each tone has its own shape as well as its own colour.
 * @param {Tone} tone
 * @param {string} text
 */
function badge(tone, text) {
  return el("span", `badge ${tone}`, text);
}

/** @param {Child[]} content */
function hint(...content) {
  return el("p", "hint", content);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {string} note
 * @param {string} [series] The class of the chart series that shows the same thing.
 */
function tile(label, value, note, series) {
  const key = series && el("i", `swatch ${series}`);
  return el("div", "tile", el("dt", "", key, label), el("dd", "value", value), el("dd", "hint", note));
}

/**
 * @param {string[]} headings One that starts with `#` heads a column of numbers.
 * @param {Child[][]} rows
 */
function table(headings, rows) {
  const kinds = headings.map((heading) => (heading.startsWith("#") ? "number" : ""));
  const labels = headings.map((heading) => heading.replace(/^#/, ""));
  const head = labels.map((label, column) => el("th", { scope: "col", class: kinds[column] }, label));
  const body = rows.map((row) =>
    el(
      "tr",
      "",
      row.map((cell, column) => el("td", { class: kinds[column], "data-label": labels[column] }, cell)),
    ),
  );
  return el("table", "stacking", el("thead", "", el("tr", "", head)), el("tbody", "", body));
}

/**
 * Content behind a summary, built when it is first opened.
 * @param {string} key
 * @param {Child} summary
 * @param {() => Child} content
 */
function fold(key, summary, content) {
  const details = el("details", "", el("summary", { "data-key": key }, summary));
  const build = () => details.childNodes.length === 1 && details.append(el("div", "folded", content()));
  details.open = openFolds.has(key);
  if (details.open) build();
  details.addEventListener("toggle", () => {
    if (!details.open) return void openFolds.delete(key);
    openFolds.add(key);
    build();
  });
  return details;
}

/**
 * Draws the first few items, and folds the rest away.
 * @template T
 * @param {string} noun
 * @param {T[]} items
 * @param {number} shown
 * @param {(items: T[]) => Child} draw
 */
function firstFew(noun, items, shown, draw) {
  const rest = items.slice(shown);
  const more = rest.length > 0 && fold(`more ${noun}`, counted(rest.length, `more ${noun}`), () => draw(rest));
  return [draw(items.slice(0, shown)), more];
}

/**
 * @param {string} label
 * @param {() => string} text
 */
function copyButton(label, text) {
  const button = el("button", { type: "button", "data-key": label, "aria-live": "polite" }, label);
  button.addEventListener("click", () => {
    // navigator.clipboard does not exist on plain HTTP, which is how a daemon is often reached.
    const supply = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", text());
      event.preventDefault();
    };
    document.addEventListener("copy", supply);
    button.textContent = document.execCommand("copy") ? "Copied" : "Could not copy";
    document.removeEventListener("copy", supply);
    setTimeout(() => (button.textContent = label), 2 * SECOND);
  });
  return button;
}

/** @param {string} text */
function codeBlock(text) {
  return el("pre", { class: "scroll", tabindex: 0, "data-key": "code" }, text);
}

/** @param {string} client */
function clientLink(client) {
  return el("a", { href: viewLink({ client }), class: "client" }, client);
}

/**
 * Fills a view that has nothing to show.
 * @param {string} title
 * @param {Child[]} content
 */
function emptyState(title, ...content) {
  return el("section", "card empty", el("h1", "", title), content);
}
