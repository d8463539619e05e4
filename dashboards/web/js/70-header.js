// What surrounds every view: the tabs, the time range, the state of the data and the theme.

const PROBLEMS_IN_BANNER = 3;

/**
 * @param {string} view
 * @param {Child[]} label
 */
function tab(view, ...label) {
  const current = currentRoute().view;
  const isCurrent = view === (current === "client" ? "overview" : current);
  const href = viewLink({ view: view === "overview" ? null : view });
  return el("a", { href, "data-key": view, "aria-current": isCurrent ? "page" : null }, label);
}

function rangeLabel() {
  const { from, to, preset } = currentRoute();
  if (from !== null) return to === null ? `Since ${moment(from)}` : period(from, to);
  return to === null ? (preset?.label ?? defaultRangeLabel()) : `Until ${moment(to)}`;
}

function defaultRangeLabel() {
  return embedded || shared.health?.state === "finished" ? "Whole log" : "Last hour";
}

function rangeForm() {
  const shown = { ...shared.extent, ...requestedRange(shared.health) };
  const field = (/** @type {number | undefined} */ time) =>
    el("input", {
      type: "datetime-local",
      step: 1,
      required: "",
      value: time ? `${dayOf(time)}T${clock(time)}` : null,
    });
  const [from, to] = [field(shown.from), field(shown.to)];
  const form = el(
    "form",
    "stack",
    el("label", "", "From (UTC)", from),
    el("label", "", "To (UTC)", to),
    el("button", "", "Apply"),
  );
  form.addEventListener("input", () =>
    to.setCustomValidity(to.valueAsNumber > from.valueAsNumber ? "" : "The end must follow the start."),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = rangeLink({ from: from.valueAsNumber, to: to.valueAsNumber });
  });
  return form;
}

function rangePicker() {
  const { from, to, preset } = currentRoute();
  const presets = embedded ? [] : Object.entries(PRESETS);
  const menu = el("div", { class: "menu stack", popover: "", id: "range-menu" });
  menu.addEventListener("click", ({ target }) => target instanceof HTMLAnchorElement && menu.hidePopover());
  menu.addEventListener("beforetoggle", (event) => {
    if (event.newState !== "open") return;
    const choices = presets.map(([last, { label }]) => el("a", { href: linkWith({ ...NO_RANGE, last }) }, label));
    menu.replaceChildren(el("a", { href: linkWith(NO_RANGE) }, defaultRangeLabel()), ...choices, rangeForm());
  });
  const isChosen = from !== null || to !== null || preset !== null;
  return [
    el(
      "button",
      { popovertarget: menu.id, "data-key": "range", "aria-label": `Time range: ${rangeLabel()}` },
      rangeLabel(),
      " ▾",
    ),
    menu,
    isChosen && el("a", { href: linkWith(NO_RANGE), class: "button" }, "Reset"),
  ];
}

/** @returns {Label} */
function dataState() {
  if (embedded) return { label: "Saved report", tone: "info" };
  if (shared.failure?.status === 401) return { label: "Signed out", tone: "unknown" };
  if (shared.failure?.status === 0) return { label: "Connection lost", tone: "critical" };
  return shared.health ? stateOf(shared.health) : DATA_STATES.loading;
}

function themeSwitch() {
  const { theme } = currentRoute();
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.dataset.theme = theme ?? "";
  const [other, href] = isDark ? ["light", linkWith({ theme: "light" })] : ["dark", linkWith({ theme: "dark" })];
  return el(
    "a",
    {
      href,
      class: "button",
      "data-key": "theme",
      title: `Use the ${other} theme`,
      "aria-label": `Use the ${other} theme`,
    },
    "◐",
  );
}

/**
 * Why the view cannot be taken at face value, if it cannot.
 * @returns {Notice | null}
 */
function warning() {
  const { failure, health, answeredAt } = shared;
  if (failure?.status === 401) return null;
  if (failure && failure.status !== 503) {
    const age = answeredAt ? ` What is shown dates from ${moment(answeredAt)}.` : "";
    const title = failure.status === 0 ? "Connection lost." : "Could not refresh.";
    return { tone: "critical", title, text: `${failure.message}${age} Trying again.` };
  }
  if (!health || currentRoute().view === "health") return null;
  const { problems } = health;
  if (health.state === "stale") {
    const text = `The newest request is from ${moment(health.last_at ?? health.now)}. A storm since then would not show here.`;
    return { tone: "warning", title: "Stale data.", text, problems };
  }
  if (health.state === "degraded") {
    return { tone: "warning", title: "Partly blind.", text: "A storm could be missed.", problems };
  }
  if (health.state === "loading") {
    const text = `${counted(health.lines, "line")} read so far.`;
    return { tone: problems.length ? "warning" : "info", title: "Still loading.", text, problems };
  }
  if (problems.length === 0) return null;
  const title = hasUndeliveredAlerts(health) ? "Alerts undelivered." : "Needs attention.";
  return { tone: "warning", title, text: "", problems };
}

/** @param {Notice} notice */
function banner({ tone, title, text, problems = [] }) {
  const items = problems.slice(0, PROBLEMS_IN_BANNER).map((problem) => el("li", "", prose(problem)));
  const unlisted = problems.length - items.length;
  const more = unlisted > 0 && el("a", { href: viewLink({ view: "health" }) }, counted(unlisted, "more problem"));
  return el("div", tone, el("p", "", el("b", "", title), " ", text), items.length > 0 && el("ul", "", items), more);
}

/**
 * Leaves a region alone if it would look the same, so that no click is lost and nothing is announced twice.
 * @param {string} id
 * @param {Child} content
 */
function repaintChanged(id, content) {
  const [nodes, region] = [nodesOf(content), byId(id)];
  const isSame = (/** @type {Node | string} */ node, /** @type {number} */ index) =>
    node instanceof Node && node.isEqualNode(region.childNodes[index]);
  if (nodes.length !== region.childNodes.length || !nodes.every(isSame)) repaint(region, nodes);
}

function drawHeader() {
  const firing = firingAlerts(shared.alerts).length;
  const { label, tone } = dataState();
  repaintChanged("tabs", [
    tab("overview", "Overview"),
    !embedded && tab("alerts", "Alerts", firing > 0 && el("span", "count", String(firing))),
    tab("sql", "SQL"),
    tab("health", "Data health"),
  ]);
  if (!document.querySelector(".menu:popover-open")) repaintChanged("range", rangePicker());
  repaintChanged("status", [el("a", { href: viewLink({ view: "health" }) }, badge(tone, label)), themeSwitch()]);
  document.title = `${firing ? `(${firing} firing) ` : ""}retryscope`;

  const notice = warning();
  repaintChanged("banner", notice && banner(notice));
  byId("view").classList.toggle("outdated", notice?.tone === "critical");
}
