// Servers on loopback, and a browser that can reach nothing else.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";

import { chromium } from "playwright-core";

export const scratch = mkdtempSync(join(tmpdir(), "jms-console-"));
const running = new Set();
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
});

after(async () => {
  await browser.close();
  await Promise.all([...running].map((server) => server.stop()));
  rmSync(scratch, { recursive: true });
});

/** Starts a program that prints its URL. */
export async function start(program, ...args) {
  const child = spawn(join(process.env.JMS_PROGRAMS, program), args, { cwd: scratch, stdio: ["ignore", "pipe", "pipe"] });
  const ended = once(child, "close");
  const server = { log: "", stop: () => (running.delete(server), child.kill("SIGINT"), ended) };
  running.add(server);
  const ready = new Promise((resolve) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        server.log += text;
        server.url ??= /(http:\/\/[\d.:]+)\n/.exec(server.log)?.[1];
        if (server.url) resolve();
      });
    }
  });
  await Promise.race([ready, ended]);
  assert.ok(server.url, server.log);
  return server;
}

/** A page. Its test fails if it throws, breaks its own policy, or asks another host for anything. */
export async function open(test, url, options = {}) {
  const context = await browser.newContext({ locale: "en-GB", timezoneId: "UTC", ...options });
  const [page, faults] = [await context.newPage(), []];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()));
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

export const see = (where, text) => where.getByText(text).first().waitFor();
export const press = (where, name) => where.getByRole("button", { name, exact: true }).click();
