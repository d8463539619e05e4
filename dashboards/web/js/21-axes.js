// Round numbers and round times for the charts' axes.

const TIME_STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((size) => [size * SECOND, size * MINUTE]),
  ...[1, 2, 3, 6, 12].map((size) => size * HOUR),
].sort((one, other) => one - other);

/**
 * Round values from zero up to the first that reaches `most`.
 * @param {number} most
 */
function valueTicks(most) {
  const rough = (most || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 2.5, 5].find((factor) => factor * power >= rough) ?? 10);
  return Array.from({ length: Math.ceil((most || 1) / step - 1e-9) + 1 }, (_, index) => index * step);
}

/** @param {Span} span */
function timeTicks({ from, to }) {
  const rough = (to - from) / 8;
  const step = TIME_STEPS.find((size) => size >= rough) ?? Math.ceil(rough / DAY) * DAY;
  const ticks = [];
  for (let at = Math.ceil(from / step) * step; at <= to; at += step) {
    const isMidnight = at % DAY === 0 && step >= HOUR;
    ticks.push({ at, label: isMidnight ? dayOf(at).slice(5) : clock(at).slice(0, step < MINUTE ? 8 : 5) });
  }
  return ticks;
}

/** @param {Tick[]} ticks */
function horizontalAxis(ticks) {
  const labels = ticks.map(({ place, label }) => el("span", { style: { left: cssPercent(place) } }, label));
  return el("div", { class: "x-axis", "aria-hidden": true }, labels);
}
