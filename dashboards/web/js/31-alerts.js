// Alerts and silences.

const SILENCE_LENGTHS = { "15m": "15 minutes", "1h": "1 hour", "4h": "4 hours", "24h": "24 hours" };

/** @param {number} micros */
function fromMicros(micros) {
  return Math.floor(micros / 1000);
}

/** @param {Alerts | null} alerts */
function firingAlerts(alerts) {
  return alerts?.alerts.filter((alert) => alert.state === "firing") ?? [];
}

/**
 * A form that changes something in the daemon, and says so in place if that fails.
 * @param {() => Promise<unknown>} send
 * @param {Child[]} fields
 */
function actionForm(send, ...fields) {
  const failure = el("span", { class: "error", role: "alert" });
  const form = el("form", "inline", fields, failure);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      await send();
      form.remove();
      await refresh();
    } catch (error) {
      failure.textContent = messageOf(error);
    }
  });
  return form;
}

/** @param {Alert} alert */
function silenceForm({ rule, host, subject }) {
  const options = Object.entries(SILENCE_LENGTHS).map(([value, label]) => el("option", { value }, label));
  const length = el("select", { "aria-label": "Silence for" }, options);
  length.value = "1h";
  const comment = el("input", { "aria-label": "Reason", placeholder: "Reason", maxlength: 200 });
  const send = () =>
    request("POST", "silences", { rule, host, subject, duration: length.value, comment: comment.value });
  return actionForm(send, length, comment, el("button", "", "Silence"));
}

/** @param {Alert} alert */
function alertTitle({ rule, host, subject }) {
  return [spaced(rule), host && `on ${host}`, subject && `(${subject})`].filter(Boolean).join(" ");
}

/** @param {Alert} alert */
function labelList({ labels }) {
  const items = Object.entries(labels).map(([name, value]) => el("li", "chip label", `${name}=${value}`));
  return items.length > 0 && el("ul", { class: "chips", "aria-label": "Labels" }, items);
}

/** @param {Alert} alert */
function alertItem(alert) {
  const [from, to] = [fromMicros(alert.began), alert.resolved_at && fromMicros(alert.resolved_at)];
  const href = viewLink({ ...NO_RANGE, from: from - MINUTE, to: to && to + MINUTE });
  const isFiring = alert.state === "firing";
  return el(
    "li",
    "",
    el(
      "div",
      "inline",
      badge(isFiring ? alert.severity : "unknown", isFiring ? alert.severity : alert.state),
      el("b", "", alertTitle(alert)),
      el("a", { href }, to ? period(from, to) : `since ${moment(from)}`),
      alert.silenced && el("span", "chip", "silenced"),
    ),
    labelList(alert),
    el("p", "", alert.summary),
    alert.clients.length > 0 &&
      el(
        "ul",
        "culprits",
        alert.clients.map((client) => el("li", "", client)),
      ),
    !to && hint(prose(alert.action), " ", el("a", { href }, "See it on the overview")),
    !to && !alert.silenced && silenceForm(alert),
  );
}

/** @param {Silence} silence */
function silenceRow({ id, matcher, until, comment }) {
  const end = actionForm(() => request("DELETE", `silences/${id}`), el("button", "", "End silence"));
  return [
    spaced(matcher.rule ?? "every rule"),
    matcher.host ?? "every host",
    matcher.subject ? el("code", "", matcher.subject) : "every subject",
    moment(fromMicros(until)),
    comment,
    end,
  ];
}

/** @param {Alerts} state */
function alertsView({ alerts, silences }) {
  const list = (/** @type {Alert[]} */ some) => el("ul", "alerts", some.map(alertItem));
  const open = alerts.filter((alert) => alert.state !== "resolved");
  const resolved = alerts.filter((alert) => alert.state === "resolved");
  return [
    card("Open alerts", null, open.length ? list(open) : hint("No alert is firing or pending.")),
    silences.length > 0 &&
      card("Silences", null, table(["Rule", "Host", "Subject", "Until", "Reason", ""], silences.map(silenceRow))),
    resolved.length > 0 && card("Resolved", null, firstFew("alert", resolved, 10, list)),
  ];
}

/**
 * The overview's line of firing alerts.
 * @param {Alerts | null} alerts
 */
function firingStrip(alerts) {
  const firing = firingAlerts(alerts);
  const name = (/** @type {Alert} */ alert) =>
    badge(alert.silenced ? "unknown" : alert.severity, alertTitle(alert) + (alert.silenced ? ", silenced" : ""));
  return (
    firing.length > 0 &&
    el(
      "section",
      { class: "inline firing", "aria-label": "Firing alerts" },
      el("a", { href: viewLink({ view: "alerts" }) }, `${counted(firing.length, "alert")} firing now`),
      firing.slice(0, 5).map(name),
    )
  );
}
