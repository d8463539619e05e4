// The views that a daemon and a saved report share, each checked in both.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import {
  copied,
  drag,
  generate,
  hashOf,
  open,
  region,
  retryscope,
  scratchFile,
  serve,
  shows,
  tile,
} from "./support.mjs";

const MARKUP = {
  client: `<img src=x onerror=alert(1)>'&#{{nonce}}`,
  agent: "</script><script>alert(2)</script><!--",
  path: "<svg><b>stock",
};

const storm = generate("storm.toml")
  .replaceAll("mobile-backend", MARKUP.client)
  .replaceAll("axios/1.7.9", MARKUP.agent)
  .replaceAll("/v1/customers", `/v1/${MARKUP.path}`);
const log = scratchFile("storm.log", `${storm}not a log line\n`);
const report = JSON.parse(retryscope("analyze", log, "--output", "json"));
const start = Date.parse(report.input.from);
const file = pathToFileURL(scratchFile("report.html", retryscope("analyze", log, "--output", "html"))).href;
const daemon = await serve([log]);

test("the tiles agree with the verdict, and name a status only where they count it", async (t) => {
  // Demand fits by the table's judgement, which allows for rate limits and headroom, though it is above the capacity.
  const html = readFileSync(new URL(file), "utf8").replaceAll(/"capacity":[\d.]+/g, '"capacity":1');
  const page = await open(t, pathToFileURL(scratchFile("above-capacity.html", html)).href);
  await shows(page.locator("h1"), "real demand fits");
  await shows(region(page, "Key figures"), "fits; ");
  assert.equal(await tile(page, "Refused by a limit").count(), 1);
  assert.equal(await tile(page, "429").count(), 0);
});

for (const [kind, url] of Object.entries({ daemon: `${daemon.url}/`, file })) {
  test(`${kind}: the overview opens on the storm`, async (t) => {
    const page = await open(t, url);
    await shows(page.locator("h1"), report.summary.verdict);
    assert.equal(await tile(page, "Amplification").textContent(), `${report.incidents[0].amplification.toFixed(1)}×`);
    const chart = region(page, "Requests per second");
    assert.match(await chart.locator(".level").textContent(), /^Capacity seen \d+\/s$/);
    assert.equal(await chart.locator(".band").first().textContent(), "Retry storm");
    assert.equal(await chart.locator("path.area").count(), 2);
    assert.match(
      await region(page, "Worst clients").locator("tbody tr").first().textContent(),
      /inventory-sync.*hammering/,
    );
    assert.equal(
      await page.locator("#status .badge").textContent(),
      kind === "file" ? "Saved report" : "Finished export",
    );
  });

  test(`${kind}: a drag selects a range, which a link keeps and Back undoes`, async (t) => {
    const page = await open(t, url);
    await drag(page, 0.2, 0.05);
    await shows(region(page, "Key figures"), "Averages for");
    const [from, to] = ["from", "to"].map((key) => (hashOf(page).get(key) - start) / 1000);
    assert.ok(Math.abs(from - 12) <= 2 && Math.abs(to - 48) <= 2, `${from} to ${to}`);
    assert.equal(await tile(page, "Amplification").textContent(), "1.00×");
    assert.equal(await page.locator(".band").count(), 0);

    const linked = await open(t, page.url());
    assert.equal(await region(linked, "Key figures").textContent(), await region(page, "Key figures").textContent());
    await page.goBack();
    await shows(region(page, "Key figures"), "During the retry storm");
  });

  test(`${kind}: the keyboard reads a chart and selects a range`, async (t) => {
    const page = await open(t, url);
    await page.locator(".plot").first().press("Home");
    await shows(page.locator(".tooltip"), /First attempts \(real demand\) \d+\/s/);
    for (const key of ["Shift+ArrowRight", "Shift+ArrowRight", "Enter"]) await page.keyboard.press(key);
    await shows(region(page, "Key figures"), "Averages for");
    assert.equal(Number(hashOf(page).get("from")), start);
    assert.equal(await page.locator(".plot:focus").count(), 1);
  });

  test(`${kind}: an empty range does not read as healthy`, async (t) => {
    const page = await open(t, `${url}#from=1000&to=2000`);
    await shows(page.locator("h1"), "No requests in this time range");
    await page.getByRole("link", { name: "Show all the data" }).click();
    await shows(page.locator("h1"), "Retry storm");
  });

  test(`${kind}: a client's early retries lie inside the waits, and its note and snippet copy`, async (t) => {
    const page = await open(t, url);
    await region(page, "Worst clients").getByRole("link", { name: "billing-worker" }).click();
    await shows(page.locator(".policy"), "Apparent policy");
    await shows(region(page, "Client"), "could not judge");
    const early = page.locator(".track:has(.early)").first();
    const [wait, mark] = [await early.locator(".wait").boundingBox(), await early.locator(".mark").boundingBox()];
    const middle = mark.x + mark.width / 2;
    assert.ok(wait.x < middle && middle < wait.x + wait.width);
    await shows(region(page, "Pause before each retry"), /\d,\d{3}/);
    assert.equal(
      await copied(page, "Copy note"),
      await region(page, "Note for its owner").locator("pre").textContent(),
    );
    assert.match(await copied(page, "Copy snippet"), /limit_req/);
    await page.getByLabel("Gateway", { exact: true }).selectOption("haproxy");
    await shows(region(page, "Throttle it at the gateway"), "http-request");
  });

  test(`${kind}: markup from a log stays text, under a content security policy`, async (t) => {
    const page = await open(t, url, { expected: /Content Security Policy/ });
    await region(page, "Worst clients").getByRole("link", { name: MARKUP.client }).click();
    await shows(page.locator("h1"), MARKUP.client);
    await shows(region(page, "Client"), MARKUP.agent);
    await shows(region(page, "Retry chains"), MARKUP.path);
    assert.equal(await page.locator("main img, main script, main code *").count(), 0);
    const ran = await page.evaluate(() => {
      document.body.setAttribute("onclick", "window.ran = true");
      document.body.click();
      return "ran" in window;
    });
    assert.equal(ran, false);
  });

  test(`${kind}: data health shows skipped lines and rules that cannot judge`, async (t) => {
    const page = await open(t, `${url}#view=health`);
    assert.equal(await tile(page, "Skipped").textContent(), "1");
    await shows(region(page, "Skipped lines"), "storm.log:");
    await shows(region(page, "Rules that cannot judge"), report.not_judged[0].reason);
  });

  test(`${kind}: every view fits a phone, in the dark`, async (t) => {
    const phone = { viewport: { width: 360, height: 740 }, colorScheme: "dark" };
    for (const hash of ["", "client=inventory-sync", "view=sql", "view=health"]) {
      const page = await open(t, `${url}#${hash}`, phone);
      await page.locator("main .card").first().waitFor();
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, hash);
    }
  });
}

test("the range menu takes presets and exact times", async (t) => {
  const page = await open(t, daemon.url, { timezoneId: "Asia/Tokyo" });
  const local = (seconds) => new Date(start + seconds * 1000).toISOString().slice(0, 19);
  await page.locator(".verdict").waitFor();
  await page.getByRole("button", { name: "Time range" }).click();
  await page.getByLabel("From (UTC)").fill(local(5));
  await page.getByLabel("To (UTC)").fill(local(45));
  await page.getByRole("button", { name: "Apply" }).click();
  await shows(page.locator(".verdict"), "Healthy");
  assert.equal(Number(hashOf(page).get("from")), start + 5000);
  await page.getByRole("button", { name: "Time range" }).click();
  await page.getByRole("link", { name: "Last 5 minutes" }).click();
  await shows(page.locator("h1"), report.summary.verdict);
  assert.equal(hashOf(page).toString(), "last=5m");
});

test("one host's capacity is not drawn against the load of all hosts", async (t) => {
  const hosts = scratchFile("hosts.log", generate("accuracy/one-dying-host.toml"));
  const page = await open(
    t,
    pathToFileURL(scratchFile("hosts.html", retryscope("analyze", hosts, "--output", "html"))).href,
  );
  await shows(region(page, "Requests per second"), "This is all hosts together");
  assert.equal(await page.locator(".level").count(), 0);
});

test("the theme follows the system until it is switched", async (t) => {
  const page = await open(t, file, { colorScheme: "dark" });
  const red = () => page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)));
  assert.ok((await red()) < 50);
  await page.getByRole("link", { name: "Use the light theme" }).click();
  await page.getByRole("link", { name: "Use the dark theme" }).waitFor();
  assert.ok((await red()) > 200);
});

test("the console runs a query, downloads it, and explains a mistake", async (t) => {
  const page = await open(t, daemon.url);
  await page.locator(".verdict").waitFor();
  await page.getByRole("link", { name: "SQL", exact: true }).click();
  await shows(region(page, "Result"), "inventory-sync");
  const editor = page.getByRole("textbox", { name: "SQL" });
  await editor.fill("SELECT count(*) AS total FROM requests");
  await editor.press("Control+Enter");
  await shows(region(page, "Result"), `total${report.summary.requests}`);
  assert.match(hashOf(page).get("sql"), /AS total/);

  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: "Download CSV" }).click(),
  ]);
  assert.deepEqual(
    readFileSync(await download.path(), "utf8")
      .trim()
      .split(/\s+/),
    ["total", String(report.summary.requests)],
  );
  await region(page, "Named reports").getByRole("link", { name: "top_retrying_clients" }).click();
  await shows(region(page, "Result"), "billing-worker");

  const mistaken = await open(t, `${daemon.url}/#view=sql&sql=SELECT+clinet+FROM+attempts`, { expected: /400/ });
  await shows(mistaken.getByRole("alert"), "clinet");
});

test("a finding opens the SQL behind it, which gives its row", async (t) => {
  const page = await open(t, `${daemon.url}/#${new URLSearchParams({ client: MARKUP.client })}`);
  await page.getByRole("link", { name: "SQL behind hammering" }).click();
  await shows(region(page, "Result"), MARKUP.client);
  assert.equal(await region(page, "Result").locator("tbody tr").count(), 1);
  await page.getByRole("link", { name: "Overview" }).click();
  await page.getByRole("link", { name: "SQL behind retry storm" }).click();
  await shows(region(page, "Result"), "api.example.com");
});

test("a saved report gives a finding's SQL as a command", async (t) => {
  const page = await open(t, `${file}#client=inventory-sync`);
  await page.getByRole("link", { name: "SQL behind hammering" }).click();
  assert.match(
    await copied(page, "Copy as a command"),
    /^retryscope query -- 'SELECT .*client = '\\''inventory-sync'\\''' $/s,
  );
});

test("a saved report says how to see a client that it leaves out", async (t) => {
  const page = await open(t, `${file}#client=constructor`);
  await shows(page.locator(".empty"), "retryscope explain");
});

test("a member of a herd is told so, and the SQL behind that gives the herd's row", async (t) => {
  const herd = await serve([scratchFile("herd.log", generate("rules/synchronized_retries.fires.toml"))]);
  const page = await open(t, herd.url);
  await region(page, "Clients that retried or were refused").locator("tbody a").first().click();
  await shows(region(page, "Note for its owner"), "came back in waves");
  await page.getByRole("link", { name: "SQL behind synchronized retries" }).click();
  await shows(region(page, "Result"), "gateway");
});
