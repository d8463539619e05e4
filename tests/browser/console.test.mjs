// The console shows every column, and says when a download is not whole.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { generate, open, region, scratchFile, serve, shows } from "./support.mjs";

const MANY_ROWS = "SELECT line FROM requests LIMIT 12000";

async function openConsole(t, sql, configuration = "") {
  const daemon = await serve(["--config", scratchFile("retryscope.toml", configuration)]);
  await daemon.post(generate("storm.toml"));
  const page = await open(t, `${daemon.url}/#${new URLSearchParams({ view: "sql", last: "all", sql })}`);
  await region(page, "Result").waitFor();
  return page;
}

async function downloadedRows(page) {
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: "Download CSV" }).click(),
  ]);
  const text = readFileSync(await download.path(), "utf8");
  return text.trimEnd().split("\n").length - 1;
}

test("columns that share a name each show their own values", async (t) => {
  const sql = "SELECT a.client, b.client FROM (SELECT 'left' AS client) a, (SELECT 'right' AS client) b";
  const result = region(await openConsole(t, sql), "Result");
  assert.deepEqual(await result.locator("th").allTextContents(), ["client", "client_2"]);
  assert.deepEqual(await result.locator("td").allTextContents(), ["left", "right"]);
});

test("a download has every row", async (t) => {
  const page = await openConsole(t, MANY_ROWS);
  assert.equal(await downloadedRows(page), 12_000);
  assert.equal(await page.getByRole("alert").count(), 0);
});

test("a download that is cut says so, and how to get the rest", async (t) => {
  const page = await openConsole(t, MANY_ROWS, "[daemon]\nquery_rows = 50");
  assert.equal(await downloadedRows(page), 50);
  await shows(page.getByRole("alert"), /The download is cut.*retryscope query/);
  await page.getByRole("button", { name: "Run" }).click();
  await page.getByRole("alert").waitFor({ state: "detached" });
});
