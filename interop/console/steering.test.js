// Someone on call uses the console of `jms serve`.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";

import { open, press, scratch, see, start } from "./rig.js";

writeFileSync(join(scratch, "users"), "root:secret\nann:hers\n");
const all = '["queue:>", "topic:>"]';
writeFileSync(join(scratch, "permissions"), `[root]\nview = ${all}\nsend = ${all}\nreceive = ${all}\nmanage = ${all}\n[ann]\nview = ["queue:hers"]\n`);

const STORE = "file:store?retain=1h";
const jms = (args, input) => execFileSync(join(process.env.JMS_PROGRAMS, "jms"), ["--url", "file:store", ...args], { cwd: scratch, input, encoding: "utf8", stdio: "pipe" });
const server = await start("jms", "serve", "--url", STORE, "--listen", "127.0.0.1:0", "--users", "users", "--permissions", "permissions");

async function api(method, path, body) {
  const response = await fetch(`${server.url}/api/${path}`, { method, body, headers: { authorization: `Basic ${btoa("root:secret")}` } });
  assert.ok(response.ok, `${path}: ${response.status}`);
  return response.status === 204 ? null : response.json();
}

const fill = (to, count) => jms(["send", to, "--jsonl"], Array.from({ length: count }, (_, n) => `{"text": "order ${n}", "properties": {"n": ${n}}}\n`).join(""));
const left = async (queue) => (await api("GET", `queues/${queue}/messages`)).messages.map((one) => one.preview);

async function signIn(t, hash, user = "root", password = "secret") {
  const page = await open(t, `${server.url}/${hash}`);
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
  return page;
}

async function confirm(page, title, label) {
  await press(page.getByRole("dialog", { name: title }), label);
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

test("a user signs in, sees only what it may, and signs out", async (t) => {
  const page = await signIn(t, "", "ann", "wrong");
  await see(page, "The user or the password is wrong");
  await page.keyboard.type("hers\n");
  await see(page, "There are no destinations yet");
  await see(page, "Nothing needs attention.");
  fill("theirs", 1);
  fill("hers", 2);
  await see(page, "No consumer is connected, and 2 messages wait for one.");
  assert.doesNotMatch(await page.innerText("body"), /theirs|Connections|Disk use/);
  await page.getByRole("link", { name: "hers" }).first().click();
  await see(page, "order 1");
  assert.deepEqual(await page.getByRole("button").allInnerTexts(), ["Sign out", "Search", "Refresh"]);
  await page.goto(`${server.url}/console/#/queues/theirs`);
  await see(page, "Not allowed");
  await press(page, "Sign out");
  await page.getByLabel("Password").waitFor();
  await page.reload();
  await page.getByLabel("Password").waitFor();
});

test("a shared link leads through the sign-in to its search, and the back button works", async (t) => {
  fill("deep", 5000);
  const page = await signIn(t, "#/queues/deep?selector=n+>+4950");
  await see(page, "order 4951");
  await page.getByRole("link", { name: "Next page" }).click();
  await page.getByRole("link", { name: "order 4999" }).click();
  await see(page.getByRole("region", { name: "Properties" }), "4999");
  await page.goBack();
  await see(page, "order 4976");
  await page.goBack();
  await see(page, "order 4951");
  await page.getByLabel("Selector").fill("n >");
  await page.keyboard.press("Enter");
  await see(page, "That cannot be used");
});

test("what destroys asks first and gives the count, and the log names the user", async (t) => {
  fill("work", 6);
  const page = await signIn(t, "#/queues/work");
  await press(page, "Purge");
  await confirm(page, "Delete 6 messages?", "Cancel");
  for (const text of ["order 0", "order 2"]) await page.getByRole("row", { name: text }).getByRole("checkbox").check();
  await press(page, "Delete 2 selected");
  await confirm(page, "Delete 2 messages?", "Delete");
  await see(page, "Deleted 2 messages.");
  await page.getByLabel("Selector").fill("n > 3");
  await page.keyboard.press("Enter");
  await press(page, "Move all that match");
  await page.getByLabel("Move to").fill("aside");
  await confirm(page, "Move 2 messages?", "Move");
  await see(page, "No message matches.");
  assert.deepEqual([await left("work"), await left("aside")], [["order 1", "order 3"], ["order 4", "order 5"]]);

  await press(page, "Purge");
  await page.getByRole("dialog").waitFor();
  await api("POST", "queues/work/messages", "too late to be counted");
  await confirm(page, "Delete 2 messages?", "Delete");
  await press(page, "Pause");
  await see(page, "Delivery is paused, and 1 message waits");
  assert.deepEqual(await left("work"), ["too late to be counted"]);
  assert.match(server.log, /user="root" action="move from queue:work to queue:aside, where n > 3" outcome="messages: 2"/);
});

test("of two messages with one id, the one that is chosen is shown and deleted", async (t) => {
  jms(["send", "twins", "--jsonl"], ["first", "second", "third"].map((text) => `{"text": "${text}", "headers": {"JMSMessageID": "ID:1"}}\n`).join(""));
  const page = await signIn(t, "#/queues/twins");
  await page.getByRole("row", { name: "third" }).getByRole("checkbox").check();
  await press(page, "Delete 1 selected");
  await confirm(page, "Delete 1 message?", "Delete");
  await see(page, "Deleted 1 message.");
  await page.getByRole("link", { name: "second" }).click();
  await page.locator("pre", { hasText: "second" }).waitFor();
  await press(page, "Delete");
  await confirm(page, "Delete 1 message?", "Delete");
  await page.getByRole("link", { name: "first" }).waitFor();
  assert.deepEqual(await left("twins"), ["first"]);
});

test("a long job shows its progress, and can be stopped", async (t) => {
  fill("long", 1);
  const page = await signIn(t, "#/queues/long");
  // No queue is slow enough on every machine, so the answers of the job are given here.
  const job = { id: "j", state: "running", examined: 250_000, total: 1_000_000, messages: null };
  await press(page, "Purge");
  await page.getByRole("dialog").waitFor();
  await page.route(/\/api\/(queues\/long\/purge|jobs\/j)$/, (route) => {
    if (route.request().method() === "DELETE") Object.assign(job, { state: "stopped", messages: 260_000 });
    return route.fulfill({ json: job });
  });
  await confirm(page, "Delete 1 message?", "Delete");
  await see(page, "250,000 of 1,000,000");
  await press(page, "Stop");
  await see(page, "Deleted 260,000 messages, and stopped.");
});

test("the keyboard alone sends a message and cancels it", async (t) => {
  const page = await signIn(t, "#/queues/keys");
  await see(page, "There are no messages.");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.getByRole("dialog", { name: "Send to queue:keys" }).waitFor();
  await page.keyboard.type("hello");
  await page.keyboard.press("Tab");
  await page.keyboard.type("size:int=3");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await see(page, "No consumer is connected, and 1 message waits");
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "Send a message");
  assert.equal(jms(["browse", "keys", "--selector", "size = 3"]), "hello\n");

  await api("POST", "queues/keys/messages?delay=1h&delay_key=reminder", "later");
  await page.getByRole("button", { name: "Refresh" }).press("Enter");
  await page.getByRole("button", { name: "Cancel reminder" }).press("Enter");
  await page.getByRole("button", { name: "Cancel the message" }).press("Enter");
  await see(page, "Cancelled 1 message.");
  assert.deepEqual(await left("keys"), ["hello"]);
});

test("dead letters go back by their reason", async (t) => {
  fill("pay", 3);
  for (const reason of ["no card", "no stock", "no card"]) {
    await api("POST", `leases/${(await api("POST", "queues/pay/leases")).lease}/dead-letter?reason=${reason}`);
  }
  const page = await signIn(t, "#/queues/DLQ.pay");
  await press(page.getByRole("region", { name: "Dead letters by reason" }).getByRole("row", { name: "no card" }), "Send back");
  await confirm(page, "Send back 2 messages?", "Send back");
  await see(page, "Sent back 2 messages.");
  assert.deepEqual(await left("pay"), ["order 0", "order 2"]);
});

test("a topic shows its past and its subscriptions", async (t) => {
  jms(["subscribe", "topic:news", "--durable", "archive", "--selector", "n = 1"]);
  fill("topic:news", 3);
  const page = await signIn(t, "#/topics/news");
  await see(page, "order 2");
  await page.getByRole("link", { name: "archive" }).click();
  await press(page, "Purge");
  await confirm(page, "Delete 1 message?", "Delete");
  await see(page, "There are no messages.");
});

test("a schedule is run and removed, and a connection is closed", async (t) => {
  jms(["schedule", "add", "nightly", "reports", "sales", "--every", "24h"]);
  const page = await signIn(t, "#/schedules");
  await press(page, "Run nightly now");
  await confirm(page, 'Run "nightly" now?', "Run");
  await press(page, "Remove nightly");
  await confirm(page, 'Remove "nightly"?', "Remove");
  await see(page, "There are no schedules");
  assert.equal((await api("POST", "queues/reports/leases?lease=1h")).message.text, "sales");
  await page.getByRole("link", { name: "Connections" }).click();
  await press(page, "Close the JSON API for root");
  await confirm(page, "Close 1 connection?", "Close it");
  await see(page, "Closed 1 connection.");
  assert.equal(jms(["receive", "reports", "--count", "1"]), "sales\n");
});

test("a message is only ever text, and is shown as JSON, text and hex", async (t) => {
  const markup = "<img src=x onerror=document.title=1>";
  const queue = encodeURIComponent(`<b>#?%/${markup}`);
  await api("POST", `queues/${queue}/messages?property.note=${encodeURIComponent(markup)}`, `{"id":12345678901234567890,"note":"${markup}"}`);
  const page = await signIn(t, "#/?search=onerror");
  await page.getByRole("region", { name: "Destinations" }).getByRole("link", { name: markup }).click();
  await page.getByRole("link", { name: "12345678901234567890" }).click();
  assert.equal(await page.innerText("pre"), `{\n  "id": 12345678901234567890,\n  "note": "${markup}"\n}`);
  await see(page.getByRole("region", { name: "Properties" }), markup);
  assert.equal(await page.locator("main img, main b").count(), 0);
  await press(page, "Hex");
  assert.match(await page.innerText("pre"), /^00000000 {2}7b 22 69 64 /);
});

test("the page says when the server is gone, and goes on when it is back", async (t) => {
  const serve = (address) => start("jms", "serve", "--url", "file:other", "--listen", address);
  const own = await serve("127.0.0.1:0");
  const page = await open(t, own.url);
  await see(page, "There are no destinations yet");
  await own.stop();
  await page.locator("#offline").waitFor();
  await serve(new URL(own.url).host);
  await page.locator("#offline").waitFor({ state: "hidden" });
});

test("another site's page cannot send through a server that has no users", async (t) => {
  const own = await start("jms", "serve", "--url", "mem://", "--listen", "127.0.0.1:0");
  const page = await open(t, own.url);
  const site = createServer((_, response) => response.setHeader("content-type", "text/html").end("another site")).listen(0, "127.0.0.1");
  await once(site, "listening");
  t.after(() => site.close().closeAllConnections());
  const other = await page.context().newPage();
  await other.goto(`http://127.0.0.1:${site.address().port}`);
  await other.evaluate((url) => fetch(url, { method: "POST", mode: "no-cors", body: "a" }).catch(() => {}), `${own.url}/api/queues/q/messages`);
  assert.deepEqual((await (await fetch(`${own.url}/api/queues/q/messages`)).json()).messages, []);
});
