// The page gives no all-clear while a source is out of sight or an alert is undelivered.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { open, region, scratchFile, serve, shows } from "./support.mjs";

let requestNumber = 0;

/** Successful requests that ended just now, or so many seconds ago. */
function calmLines(secondsAgo = 0) {
  const line = () => {
    const url = `/items/${++requestNumber}`;
    const time = Date.now() / 1000 - secondsAgo;
    return `${JSON.stringify({ time, client_id: `shop-${requestNumber % 7}`, method: "GET", url, status: 200 })}\n`;
  };
  return Array.from({ length: 60 }, line).join("");
}

/** Posts a batch as `source` twice a second, until the test ends. */
function keepSending(t, daemon, source, lines = calmLines) {
  let isOver = false;
  const sending = (async () => {
    for (; !isOver; await sleep(500)) await daemon.post(lines(), source);
  })();
  t.after(() => {
    isOver = true;
    return sending;
  });
}

function serveWith(configuration) {
  return serve(["--config", scratchFile("retryscope.toml", configuration)]);
}

function rowOf(page, card, text) {
  return region(page, card).getByRole("row").filter({ hasText: text });
}

async function assertNoAllClear(page) {
  assert.equal(await page.locator("#status .good, .verdict.good, .verdict .badge.good").count(), 0);
}

test("silent sources are each named, and silencing one leaves the other", async (t) => {
  const daemon = await serveWith('[daemon]\nsilence_after = "4s"\nlabels = { team = "edge" }');
  keepSending(t, daemon, "north");
  await daemon.post(calmLines(), "east");
  await daemon.post(calmLines(), "west");
  const page = await open(t, daemon.url);
  await shows(page.locator("#status .warning"), "Partly blind");
  await shows(page.locator("#banner li"), "http:east");
  await shows(page.locator("#banner li"), "http:west");
  await shows(page.locator(".verdict.unknown"), "Cannot tell");
  await assertNoAllClear(page);

  await page.getByRole("link", { name: "Data health" }).click();
  await shows(rowOf(page, "Sources", "http:east").locator(".badge.warning"), "silent");
  await shows(rowOf(page, "Sources", "http:north").locator(".badge.good"), "live");
  await assertNoAllClear(page);

  await page.getByRole("link", { name: /^Alerts/ }).click();
  const alertOn = (source) => region(page, "Open alerts").locator(".alerts > li", { hasText: `(${source})` });
  await shows(alertOn("http:east").getByRole("list", { name: "Labels" }), "team=edge");
  await alertOn("http:east").getByRole("button", { name: "Silence" }).click();
  await shows(rowOf(page, "Silences", "source silent"), "http:east");
  await shows(alertOn("http:east"), "silenced");
  await alertOn("http:west").getByRole("button", { name: "Silence" }).waitFor();
});

test("an unreadable source and a wrong clock show beside their sources", async (t) => {
  const daemon = await serve();
  keepSending(t, daemon, "late", () => calmLines(3600));
  keepSending(t, daemon, "changed", () => "no request in any format\n".repeat(540) + calmLines());
  const page = await open(t, `${daemon.url}/#view=health`);
  await shows(rowOf(page, "Sources", "http:changed"), /unreadable90% of its latest lines/);
  await shows(rowOf(page, "Sources", "http:late"), "Stamps 60 min behind");
  await assertNoAllClear(page);
  await page.getByRole("link", { name: /^Alerts/ }).click();
  await shows(region(page, "Open alerts"), "source unreadable (http:changed)");
});

test("an undelivered alert takes away the all-clear", async (t) => {
  const receiver = createServer((_, response) => response.writeHead(503).end()).listen(0, "127.0.0.1");
  await once(receiver, "listening");
  t.after(() => receiver.close().closeAllConnections());
  const notifier = `[[notifiers]]\nkind = "webhook"\nurl = "http://127.0.0.1:${receiver.address().port}/"`;
  const daemon = await serveWith(`[daemon]\nsilence_after = "4s"\n${notifier}`);
  keepSending(t, daemon, "north");
  await daemon.post(calmLines(), "east");
  const page = await open(t, daemon.url);
  await shows(page.locator("#banner"), "Alerts are not reaching");

  // The source comes back, so that the page about its silence is all that is wrong.
  keepSending(t, daemon, "east");
  await shows(page.locator("#status .warning"), "Alerts undelivered");
  await shows(page.locator(".verdict.warning"), "No storm, but alerts fail");
  await shows(page.locator("#banner"), "Alerts are not reaching");
  await assertNoAllClear(page);
  await page.getByRole("link", { name: "Data health" }).click();
  await shows(region(page, "State of the data"), "Alerts undelivered");
  await assertNoAllClear(page);
});

test("health overrules a healthy report, and the banner leads to the problems that it has no room for", async (t) => {
  const daemon = await serve();
  keepSending(t, daemon, "north");
  const page = await open(t, daemon.url);
  await shows(page.locator(".verdict.good"), "Healthy");
  const problems = ["One.", "Two.", "Three.", "Four.", "Five."];
  const health = { ...(await daemon.health()), state: "degraded", problems };
  await page.route("**/api/v1/health", (route) => route.fulfill({ json: health }));
  await shows(page.locator(".verdict.unknown"), "Cannot tell");
  assert.deepEqual(await page.locator("#banner li").allTextContents(), problems.slice(0, 3));
  await page.getByRole("link", { name: "2 more problems" }).click();
  await shows(region(page, "State of the data"), "Five.");
});
