// A queue, a topic or a subscription: how it stands, why its messages wait, and what can be done.

import { offer, offerToSend, outcome } from "../actions.js";
import { call, get } from "../api.js";
import { charts } from "../chart.js";
import { ask, attempt, follow } from "../dialogs.js";
import { button, card, facts, fill, h, live, state, table, tiles } from "../dom.js";
import { badge, entryTable, link, subscriptionName } from "../entries.js";
import { duration, messages, number, size } from "../format.js";
import { deadLetterGroups, messageList } from "./messages.js";

/** @param {Place} place */
async function offerToDeleteTopic(place) {
  /** @type {Destination} */
  const { destination, depth, retained, subscriptions } = await get(place.path);
  const own = subscriptions.filter((one) => one.destination === destination);
  const count = own.reduce((sum, one) => sum + one.depth, depth + retained);
  const contents = [h("p", {}, `This deletes what ${destination} retains and holds back, and its subscriptions (${own.length}) with their messages. They cannot be brought back.`)];
  ask({ title: `Delete the topic and ${messages(count)}?`, label: "Delete", destroys: true, contents }, async () =>
    outcome("Deleted", await follow(await call("DELETE", place.path), `Delete ${destination}`)));
}

/** @param {Place} place @param {Destination} page */
function tools(place, { destination, may, paused, subscription }) {
  const isTopic = destination.startsWith("topic:");
  const setPaused = () => attempt(async () => {
    await call("POST", `${place.path}/${paused ? "resume" : "pause"}`);
    return `${paused ? "Resumed" : "Paused"} ${destination}.`;
  });
  return [
    may.send && !subscription && button("Send a message", () => offerToSend(place, destination)),
    may.manage && button(`${paused ? "Resume" : "Pause"}${isTopic ? " the topic" : ""}`, setPaused, { "data-key": "pause", class: paused && "primary" }),
    may.manage && (isTopic && !subscription
      ? button("Delete the topic", () => offerToDeleteTopic(place), { class: "danger" })
      : button("Purge", () => offer("purge", place, {}), { class: "danger" })),
  ];
}

/** @param {Destination} page */
function whyTheyWait({ reasons, depth, in_flight }) {
  if (!reasons.length) return h("p", { class: "calm" }, depth > in_flight ? "Nothing holds its messages up." : "No message is waiting.");
  const lines = reasons.map((reason) => h("li", {}, h("span", { class: "label" }, badge(reason)), h("span", { class: "text" }, reason.text)));
  return card("Why messages wait", [], h("ul", { class: "lines" }, ...lines));
}

/** @param {Destination} page */
function consumers({ holders }) {
  const list = table([
    { title: "Client", cell: (one) => one.holder },
    { title: "Selector", class: "mono", cell: (one) => one.selector ?? "–" },
    { title: "Holds", class: "number", cell: (one) => number(one.in_flight) },
  ], holders.toSorted((one, other) => other.in_flight - one.in_flight).slice(0, 200));
  return card("Consumers", [h("span", { class: "quiet" }, number(holders.length))], holders.length ? list : state("No consumer is connected."));
}

/** @param {Destination} page */
function policy(page) {
  const given = Object.entries(page.policy).filter(([name]) => name !== "dead-letter-queue");
  return card("Policy", [], facts([["selector", page.subscription?.selector], ["dead-letter-queue", !page.takes_dead_letters && link(page.dead_letter_queue)], ...given]));
}

/** @param {Route} route @param {Place} place @param {string} destination @returns {Child[]} */
export function destinationPage(route, place, destination) {
  const isWholeTopic = "retained" in place.scope;
  const [buttons, within] = [h("div", { class: "bar" }), h("p", { class: "quiet" })];
  const [summary, contents, details] = [1, 2, 3].map(() => h("div", { class: "stack" }));
  live(summary, route.signal, async (signal) => {
    /** @type {Destination} */
    const page = await get(place.path, { subscription: place.scope.subscription }, signal);
    fill(buttons, ...tools(place, page));
    if (page.subscription) fill(within, `The subscription ${subscriptionName(page.subscription)} to `, link(destination));
    if (!contents.firstChild) fill(contents, page.takes_dead_letters && deadLetterGroups(route, place, page), messageList(route, place, page));
    fill(details, charts(page.history), h("div", { class: "pair" }, !isWholeTopic && consumers(page), policy(page)));
    if (isWholeTopic) {
      const list = page.subscriptions.length ? entryTable(page.subscriptions) : state("It has no subscription.");
      const figures = tiles([["Subscriptions", number(page.subscriptions.length)], ["Retained", number(page.retained)], ["Delayed", number(page.delayed)]]);
      return [figures, page.reasons.length > 0 && whyTheyWait(page), card("Subscriptions", [], list)];
    }
    const figures = tiles([
      ["Depth", number(page.depth)],
      ["Oldest", duration(page.oldest_age_seconds)],
      ["In flight", number(page.in_flight)],
      ["Backing off", number(page.backing_off)],
      ["Delayed", number(page.delayed)],
      ["Size", size(page.bytes)],
    ]);
    return [figures, whyTheyWait(page)];
  });
  return [h("div", { class: "bar" }, h("div", { class: "lead" }, h("h1", {}, destination), within), buttons), summary, contents, details];
}
