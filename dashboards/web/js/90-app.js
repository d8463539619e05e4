// Loads what the current view needs, draws it, and keeps it fresh.

const REFRESH_EVERY = 3 * SECOND;
const REFRESH_EXPORT_EVERY = 15 * SECOND;
/** A field left in focus, or text left selected, must not freeze a page that says "Live". */
const LONGEST_PAUSE = 20 * SECOND;

/** What outlives a change of view. */
const shared = {
  /** @type {Schema | null} */
  schema: embedded?.schema ?? null,
  /** @type {Health | null} */
  health: null,
  /** @type {Alerts | null} */
  alerts: null,
  /** @type {Span | null} The time that the latest report covered. */
  extent: null,
  /** @type {ApiError | null} Why the latest refresh failed. */
  failure: null,
  /** When a refresh last succeeded. */
  answeredAt: 0,
};

let latestRefresh = 0;
let refreshTimer = 0;
/** @type {string | null} The data of the view on screen; null once the reader has asked for another. */
let drawnData = null;
let drawnPlace = "";
let touchedAt = 0;

/** @returns {Promise<View>} */
async function loadView() {
  if (!embedded) [shared.health, shared.alerts] = await Promise.all([read("health"), read("alerts")]);
  const { view, client: name } = currentRoute();
  const { health, alerts } = shared;
  if (view === "health" && health) return { data: health, draw: () => healthView(health) };
  if (view === "health" && embedded) return { data: view, draw: () => fileHealthView(embedded.report) };
  if (view === "alerts" && alerts) return { data: alerts, draw: () => alertsView(alerts) };
  /** @type {Schema} */
  const schema = (shared.schema ??= await read("schema"));
  if (view === "sql") return { data: view, draw: () => consoleView(schema) };
  if (health?.state === "no_data") {
    return { data: [health.lines, alerts], draw: () => [firingStrip(alerts), noDataView(health)] };
  }
  if (health?.state === "loading") return loadingView();

  const [report, client] = await Promise.all([loadReport(health), view === "client" ? loadClient(name, health) : null]);
  shared.extent = extentOf(report);
  if (view === "client") return { data: [client, shared.extent], draw: () => clientView(client, report, schema) };
  const doubt = doubtOf(health);
  return { data: [report, alerts, doubt], draw: () => overviewView(report, schema, alerts, doubt) };
}

/** @returns {View} */
function loadingView() {
  return {
    data: "loading",
    draw: () => emptyState("Reading the logs…", hint("The page fills in as soon as they are judged.")),
  };
}

/**
 * What to show when a refresh fails. Null keeps the view that is on screen.
 * @param {ApiError} failure
 * @returns {View | null}
 */
function failedView({ status, message }) {
  if (status === 401) return { data: status, draw: () => signInView(sessionStorage.getItem(TOKEN_KEY) !== null) };
  if (drawnData !== null) return null;
  return status === 503 ? loadingView() : { data: message, draw: () => emptyState("Nothing to show", hint(message)) };
}

/** Whether drawing again would take something from under the reader's hands. */
function isReaderBusy() {
  if (Date.now() - touchedAt > LONGEST_PAUSE) return false;
  const inUse = byId("view").querySelector("input:focus, select:focus, :active");
  return inUse !== null || (reading?.anchor ?? null) !== null || getSelection()?.type === "Range";
}

/** @param {View} view */
function show({ data, draw }) {
  const signature = JSON.stringify(data);
  if (signature === drawnData || (drawnData !== null && isReaderBusy() && data !== 401)) return;
  const { view, client } = currentRoute();
  const [region, place] = [byId("view"), `${view} ${client}`];
  repaint(region, draw());
  if (drawnPlace && place !== drawnPlace) {
    scrollTo(0, 0);
    region.focus({ preventScroll: true });
  }
  [drawnData, drawnPlace] = [signature, place];
}

async function refresh() {
  const turn = ++latestRefresh;
  clearTimeout(refreshTimer);
  const outcome = await loadView().catch((error) =>
    error instanceof ApiError ? error : new ApiError(500, messageOf(error)),
  );
  if (turn !== latestRefresh) return;
  shared.failure = outcome instanceof ApiError ? outcome : null;
  if (!shared.failure) shared.answeredAt = Date.now();
  if (!embedded && shared.failure?.status !== 401) {
    const isExport = shared.health?.state === "finished" && !shared.failure;
    refreshTimer = setTimeout(refresh, isExport ? REFRESH_EXPORT_EVERY : REFRESH_EVERY);
  }
  drawHeader();
  const view = outcome instanceof ApiError ? failedView(outcome) : outcome;
  if (view) show(view);
  byId("view").removeAttribute("aria-busy");
}

function navigate() {
  drawnData = null;
  reading = null;
  document.getElementById("range-menu")?.hidePopover();
  byId("view").setAttribute("aria-busy", "true");
  drawHeader();
  refresh();
}

for (const type of ["keydown", "pointerdown"]) addEventListener(type, () => (touchedAt = Date.now()));
addEventListener("hashchange", navigate);
navigate();
