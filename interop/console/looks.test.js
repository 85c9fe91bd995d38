// How the console looks with the traffic of the example. JMS_WARM_UP is the seconds of traffic that
// the charts show.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { open, see, start } from "./rig.js";

const server = await start("traffic", "--url", "file:shop", "--listen", "127.0.0.1:0");
await setTimeout(1000 * (process.env.JMS_WARM_UP ?? 0));

const PAGES = [
  ["overview", "", ["Dead letters", "Messages a second", /━ In/, "given up on"]],
  ["queue", "queues/shipping", ["No consumer's selector matches", '"tea"']],
  ["dead-letters", "queues/DLQ.payments", ["Dead letters by reason", "the card"]],
  ["topic", "topics/orders.placed", ["analytics", '"tea"']],
  ["schedules", "schedules", ["sales-report"]],
  ["connections", "connections", ["warehouse"]],
];
const SCREENS = { desktop: { width: 1280, height: 800 }, phone: { width: 375, height: 740 } };

for (const [screen, viewport] of Object.entries(SCREENS)) {
  for (const colorScheme of ["light", "dark"]) {
    test(`every page fits a ${screen} in ${colorScheme}`, async (t) => {
      const page = await open(t, server.url, { viewport, colorScheme });
      const shoot = async (name) => {
        await page.getByText("Loading…").first().waitFor({ state: "detached" });
        await page.screenshot({ path: join(process.env.JMS_SCREENSHOTS, `${name}-${screen}-${colorScheme}.png`), fullPage: true });
        assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide`);
      };
      for (const [name, path, texts] of PAGES) {
        await page.goto(`${server.url}/console/#/${path}`);
        for (const text of texts) await see(page, text);
        await shoot(name);
      }
      await page.goto(`${server.url}/console/#/queues/DLQ.payments`);
      await page.getByRole("link", { name: '"tea"' }).first().click();
      await see(page, "Given up because");
      await shoot("message");
      await page.getByRole("button", { name: "Delete" }).click();
      await page.getByRole("dialog").waitFor();
      await shoot("question");
      const red = await page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)));
      assert.equal(red < 128, colorScheme === "dark");
    });
  }
}
