// Where the data comes from: the daemon's API, or the report embedded in a file.

/** @type {Embedded | null} */
const embedded = JSON.parse(byId("data").textContent ?? "null");

const TOKEN_KEY = "retryscope-token";
/** Health answers at once or never, while a report on a week of logs takes its time. */
const HEALTH_TIMEOUT = 10 * SECOND;
const READ_TIMEOUT = 2 * MINUTE;

class ApiError extends Error {
  /**
   * @param {number} status 0 when the daemon did not answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Returns the response's text and headers. The address is relative, so that the page works behind a proxy's prefix.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 */
async function request(method, path, body) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = {
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const signal = method === "GET" ? AbortSignal.timeout(path === "health" ? HEALTH_TIMEOUT : READ_TIMEOUT) : null;
  let response, text;
  try {
    response = await fetch(`api/v1/${path}`, {
      method,
      headers,
      signal,
      body: JSON.stringify(body),
      cache: "no-store",
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, "The daemon does not answer.");
  }
  if (response.ok) return { text, headers: response.headers };
  if (response.headers.get("Content-Type")?.includes("json"))
    throw new ApiError(response.status, JSON.parse(text).error);
  // A 5xx that is not JSON comes from a proxy that cannot reach the daemon.
  throw new ApiError(response.status >= 500 ? 0 : response.status, `The server answered ${response.status}.`);
}

/**
 * @param {string} path
 * @param {Record<string, string | number>} [parameters]
 */
async function read(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).map(([name, value]) => [name, String(value)]));
  const { text } = await request("GET", query.size ? `${path}?${query}` : path);
  return JSON.parse(text);
}

/**
 * The selected range, as the API takes it.
 * @param {Health | null} health
 * @returns {Partial<Span>}
 */
function requestedRange(health) {
  const { from, to, preset } = currentRoute();
  if (preset && health) {
    const end = Date.parse((health.state === "finished" && health.last_at) || health.now);
    return { from: Math.max(0, Math.floor((end - preset.length) / SECOND) * SECOND) };
  }
  return { ...(from !== null && { from }), ...(to !== null && { to }) };
}

/**
 * @param {Health | null} health
 * @returns {Promise<Analysis>}
 */
async function loadReport(health) {
  return embedded ? zoomed(embedded.report, requestedRange(null)) : read("report", requestedRange(health));
}

/**
 * @param {string} name
 * @param {Health | null} health
 * @returns {Promise<Explanation | null>}
 */
async function loadClient(name, health) {
  if (embedded) return Object.hasOwn(embedded.clients, name) ? embedded.clients[name] : null;
  try {
    return await read("client", { name, ...requestedRange(health) });
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return null;
    throw error;
  }
}

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
