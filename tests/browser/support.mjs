// Starts the real binary and a real browser, on loopback only.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium } from "playwright-core";

export const ROOT = resolve(import.meta.dirname, "../..");
const BINARY = resolve(process.env.RETRYSCOPE ?? join(ROOT, "target/debug/retryscope"));
const PATIENCE = 30_000;

/** When the storm of fixtures/storm.toml is at its height, in seconds from its start. */
export const MID_STORM = 135;

const scratch = mkdtempSync(join(tmpdir(), "retryscope-browser-"));
const stoppers = [];
let browser;

after(async () => {
  await browser?.close();
  await Promise.all(stoppers.map((stop) => stop()));
  rmSync(scratch, { recursive: true });
});

export function scratchFolder() {
  return mkdtempSync(join(scratch, "data-"));
}

export function scratchFile(name, text) {
  const path = join(scratchFolder(), name);
  writeFileSync(path, text);
  return path;
}

export function retryscope(...args) {
  return execFileSync(BINARY, args, { encoding: "utf8", maxBuffer: 1 << 28, cwd: scratch, stdio: "pipe" });
}

export function generate(fixture, ...args) {
  return retryscope("generate", join(ROOT, "fixtures", fixture), ...args);
}

/** The lines so far of a storm that is at its height now. */
export function stormUntilNow() {
  const now = Math.floor(Date.now() / 1000);
  const lines = generate("storm.toml", "--start", String(now - MID_STORM))
    .trimEnd()
    .split("\n");
  return `${lines.filter((line) => JSON.parse(line).time < now).join("\n")}\n`;
}

/** Calls `check` until it returns something truthy. */
export async function eventually(what, check) {
  for (const deadline = Date.now() + PATIENCE; Date.now() < deadline; await sleep(200)) {
    const result = await check();
    if (result) return result;
  }
  assert.fail(`gave up waiting for ${what}`);
}

/** Starts a server, and finds the address that it prints on stderr. */
export async function startServer(program, args, addressPattern, env = {}) {
  const child = spawn(program, args, {
    env: { ...process.env, ...env },
    cwd: scratch,
    stdio: ["ignore", "ignore", "pipe"],
  });
  const closed = once(child, "close");
  const stop = () => {
    child.kill("SIGKILL");
    return closed;
  };
  stoppers.push(stop);
  let said = "";
  child.stderr.on("data", (text) => (said += text));
  const [, address] = await eventually(`the address of ${program}`, () => {
    assert.equal(child.exitCode, null, said);
    return said.match(addressPattern);
  });
  return { address, url: `http://${address}`, stop };
}

export async function serve(args = [], { token = "", listen = "127.0.0.1:0", data = scratchFolder() } = {}) {
  const all = ["serve", ...args, "--listen", listen, "--data-dir", data];
  const server = await startServer(BINARY, all, /http:\/\/(127\.0\.0\.1:\d+)/, { RETRYSCOPE_TOKEN: token });
  const call = (path, options) =>
    fetch(server.url + path, { ...options, headers: { Authorization: `Bearer ${token}` } });
  const health = async () => (await call("/api/v1/health")).json();
  await eventually(
    "the daemon to load",
    async () => (await call("/readyz")).ok && (await health()).state !== "loading",
  );
  const post = async (body, source) => {
    const path = source ? `/api/v1/logs?source=${source}` : "/api/v1/logs";
    assert.ok((await call(path, { method: "POST", body })).ok);
  };
  return { ...server, data, health, post };
}

function onPath(program) {
  const found = process.env.PATH.split(delimiter)
    .map((folder) => join(folder, program))
    .find(existsSync);
  return found ?? assert.fail(`${program} is not on the PATH`);
}

/** Opens a page. The test fails on a request to anywhere else, and on any console error but those `expected`. */
export async function open(t, url, { expected, ...options } = {}) {
  browser ??= await chromium.launch({ executablePath: onPath("chromium"), args: ["--disable-gpu", "--disable-quic"] });
  const context = await browser.newContext({ viewport: { width: 1360, height: 900 }, ...options });
  context.setDefaultTimeout(PATIENCE);
  const page = await context.newPage();
  const errors = [];
  page.on(
    "console",
    (message) => message.type() === "error" && !expected?.test(message.text()) && errors.push(message.text()),
  );
  page.on("pageerror", (error) => errors.push(error.stack));
  page.on("request", (request) => new URL(request.url()).origin !== new URL(url).origin && errors.push(request.url()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(errors, []);
  });
  await page.goto(url);
  return page;
}

export function region(page, name) {
  return page.getByRole("region", { name, exact: true });
}

export function hashOf(page) {
  return new URLSearchParams(new URL(page.url()).hash.slice(1));
}

export function shows(locator, text) {
  return locator.filter({ hasText: text }).first().waitFor();
}

export function tile(page, label) {
  return page.locator(".tile", { has: page.locator("dt", { hasText: label }) }).locator(".value");
}

/** Drags across the first chart, between two fractions of its width. */
export async function drag(page, from, to) {
  const box = await page.locator(".plot").first().boundingBox();
  await page.mouse.move(box.x + from * box.width, box.y + 50);
  await page.mouse.down();
  await page.mouse.move(box.x + to * box.width, box.y + 50, { steps: 4 });
  await page.mouse.up();
}

/** Presses a copy button, and returns what a paste then gives. */
export async function copied(page, label) {
  await page.getByRole("button", { name: label }).click();
  await page.evaluate(() =>
    document.body.appendChild(Object.assign(document.createElement("textarea"), { id: "paste" })).focus(),
  );
  await page.keyboard.press("ControlOrMeta+V");
  const text = await page.inputValue("#paste");
  await page.locator("#paste").evaluate((field) => field.remove());
  return text;
}
