// A client's retry chains and the gaps between its attempts.

const ATTEMPTS_SHOWN = 8;

/**
 * @param {Attempt[]} attempts
 * @returns {Step[]}
 */
function stepsOf(attempts) {
  const since = (/** @type {string} */ time) => (Date.parse(time) - Date.parse(attempts[0].started_at)) / SECOND;
  return attempts.map((attempt, index) => {
    // Parallel retries share a number, and all follow the same response.
    const before = attempts
      .slice(0, index)
      .filter((other) => other.attempt < attempt.attempt)
      .pop();
    const wait = before?.retry_after ? { from: since(before.ended_at), seconds: before.retry_after } : null;
    return { attempt, at: since(attempt.started_at), wait };
  });
}

/** @param {Step} step */
function stepWords({ attempt: { attempt, gap, early }, wait }) {
  if (gap === null) return attempt === 1 ? "first attempt" : "";
  const waited = `waited ${duration(Math.max(0, gap))}${wait ? ` of ${duration(wait.seconds)}` : ""}`;
  return early ? [el("b", "", "early: "), waited] : waited;
}

/** @param {Step[]} steps */
function waterfall(steps) {
  const ends = steps.map(({ at, wait }) => Math.max(at, wait ? wait.from + wait.seconds : 0));
  const ticks = valueTicks(Math.max(...ends));
  const span = { from: 0, to: ticks[ticks.length - 1] };
  const row = (/** @type {Step} */ step) => {
    const { attempt, at, wait } = step;
    return el(
      "li",
      { title: `${attempt.source}:${attempt.line}` },
      el(
        "span",
        "",
        el("span", "hint", `#${attempt.attempt} `),
        attempt.status ? String(attempt.status) : attempt.outcome,
      ),
      el(
        "span",
        "track",
        wait && el("i", { class: "wait", style: covering(span, { from: wait.from, to: wait.from + wait.seconds }) }),
        el("i", { class: attempt.early ? "mark early" : "mark", style: { left: cssPercent(placeIn(span, at)) } }),
      ),
      el("span", "said", stepWords(step)),
    );
  };
  const axis = horizontalAxis(
    ticks.map((tick) => ({ place: placeIn(span, tick), label: `${Number(tick.toPrecision(3))} s` })),
  );
  return el("ol", "waterfall", steps.map(row), el("li", { "aria-hidden": true }, el("span", ""), axis));
}

/** @param {Chain} chain */
function chainFigure({ method, route, attempts }) {
  const [first, steps] = [attempts[0], stepsOf(attempts)];
  const key = `${first.source}:${first.line}`;
  return el(
    "figure",
    "chain",
    el(
      "figcaption",
      "inline",
      el("code", "", [method, route].filter(Boolean).join(" ") || "request"),
      el("span", "hint", `began ${moment(first.started_at)}`),
    ),
    waterfall(steps.slice(0, ATTEMPTS_SHOWN)),
    steps.length > ATTEMPTS_SHOWN && fold(key, "Later attempts", () => waterfall(steps.slice(ATTEMPTS_SHOWN))),
  );
}

/** @param {Chain[]} chains */
function chainsCard(chains) {
  const hasWaits = chains.some((chain) => chain.attempts.some((attempt) => attempt.retry_after));
  const key = legend([
    { name: "mark", label: "Attempt" },
    ...(hasWaits
      ? [
          { name: "wait", label: "Wait asked for (Retry-After)" },
          { name: "mark early", label: "Too early" },
        ]
      : []),
  ]);
  return card(
    "Retry chains",
    key,
    firstFew("chain", chains, 3, (some) => some.map(chainFigure)),
  );
}

/** @param {GapBucket} bucket */
function bucketLabel({ from, to }) {
  if (to === null) return `over ${duration(from)}`;
  return from === 0 ? `under ${duration(to)}` : `${duration(from)} to ${duration(to)}`;
}

/** @param {GapBucket[]} gaps */
function gapsCard(gaps) {
  const most = Math.max(0, ...gaps.map((bucket) => bucket.retries));
  if (most === 0) return null;
  const bar = (/** @type {string} */ name, /** @type {number} */ size) =>
    el("i", { class: name, style: { width: cssPercent(size / most) } });
  const rows = gaps.map((bucket) =>
    el(
      "li",
      { title: `${count(bucket.early)} of ${count(bucket.retries)} too early` },
      el("span", "hint", bucketLabel(bucket)),
      el("span", "bars", bar("retries", bucket.early), bar("first", Math.max(0, bucket.retries - bucket.early))),
      el("span", "number", bucket.retries > 0 && rounded(bucket.retries)),
    ),
  );
  const hasEarly = gaps.some((bucket) => bucket.early > 0);
  const key =
    hasEarly &&
    legend([
      { name: "retries", label: "Too early" },
      { name: "first", label: "Other retries" },
    ]);
  return card("Pause before each retry", key, el("ol", "histogram", rows));
}
