// What only a running daemon shows: data and alerts arriving, and the ways in which it stops seeing.

import assert from "node:assert/strict";
import { test } from "node:test";

import { open, region, serve, shows, stormUntilNow } from "./support.mjs";

test("an alert arrives on an open page, and can be silenced", async (t) => {
  const daemon = await serve();
  const page = await open(t, daemon.url);
  await shows(page.locator("h1"), "No data yet");
  await daemon.post(stormUntilNow());
  await shows(region(page, "Firing alerts"), "retry storm");
  await shows(page.locator("#status"), "Live");
  assert.match(await page.title(), /^\(\d+ firing\)/);

  await page.getByRole("link", { name: /firing now/ }).click();
  const alert = page.locator(".alerts li", { has: page.locator("b", { hasText: "retry storm" }) }).first();
  await alert.getByLabel("Reason").fill("<b>known</b>");
  await alert.getByRole("button", { name: "Silence" }).click();
  await shows(region(page, "Silences"), "<b>known</b>");
  await shows(alert, "silenced");
  await page.getByRole("button", { name: "End silence" }).click();
  await region(page, "Silences").waitFor({ state: "detached" });
});

test("a refresh keeps the open finding and the keyboard's place", async (t) => {
  const daemon = await serve();
  const lines = stormUntilNow().split(/(?<=\n)/);
  await daemon.post(lines.slice(0, -500).join(""));
  const page = await open(t, daemon.url);
  await page.locator(".findings summary", { hasText: "hammering" }).first().press("Enter");
  const before = await region(page, "In plain words").textContent();
  await daemon.post(lines.slice(-500).join(""));
  await page.waitForFunction(
    (text) => document.querySelector("[aria-label='In plain words']").textContent !== text,
    before,
  );
  assert.equal(await page.locator(".findings details[open] > summary:focus").count(), 1);
});

test("a lost connection is plain, and the page recovers", async (t) => {
  const daemon = await serve();
  await daemon.post(stormUntilNow());
  const page = await open(t, daemon.url, { expected: /net::ERR_/ });
  await shows(page.locator("h1"), "Retry storm");
  await daemon.stop();
  await shows(page.locator("#banner"), "Connection lost");
  assert.equal(await page.locator("main.outdated .verdict").count(), 1);
  await serve([], { listen: daemon.address, data: daemon.data });
  await page.locator("main:not(.outdated) .verdict").waitFor();
});

test("stale data never looks healthy", async (t) => {
  const daemon = await serve();
  await daemon.post(
    stormUntilNow()
      .split(/(?<=\n)/)
      .slice(0, 1000)
      .join(""),
  );
  const page = await open(t, daemon.url);
  await shows(page.locator(".verdict.good"), "Healthy");
  // A real log takes minutes to count as stale.
  const health = { ...(await daemon.health()), state: "stale" };
  await page.route("**/api/v1/health", (route) => route.fulfill({ json: health }));
  await shows(page.locator("#banner"), "Stale data");
  await shows(page.locator(".verdict.unknown"), "Cannot tell");
});

test("a token is asked for, and kept out of the URL", async (t) => {
  const token = "a-token-for-this-test";
  const daemon = await serve([], { token });
  const page = await open(t, daemon.url, { expected: /401/ });
  const signIn = async (text) => {
    await page.getByLabel("Token").fill(text);
    await page.keyboard.press("Enter");
  };
  await signIn("wrong");
  await shows(page.getByRole("alert"), "refused");
  await signIn(token);
  await shows(page.locator("h1"), "No data yet");
  await page.reload();
  await shows(page.locator("h1"), "No data yet");
  assert.ok(!page.url().includes(token));
});

test("the demo shows a newcomer some traffic at once", async (t) => {
  const daemon = await serve(["--demo"]);
  const page = await open(t, daemon.url);
  await region(page, "Requests per second").waitFor();
  await shows(page.locator("#status"), "Live");
});
