// One message: where it stands, its headers and properties, and its body.

import { exactly, offerToCancel, sweepButtons } from "../actions.js";
import { get, request, withQuery } from "../api.js";
import { button, card, facts, fill, h, live, state } from "../dom.js";
import { hex, indented, moment, number, size } from "../format.js";
import { standing } from "./messages.js";

const SHOWN_BYTES = 256 << 10;
const TIMES = ["JMSTimestamp", "JMSExpiration", "JMSDeliveryTime", "JMS_ScheduledTime"];
/** These are shown in words, under "Delivery". */
const OF_THE_DELIVERY = ["JMSXState", "JMSXDeliveryCount", "JMS_Holder", "JMS_LastError", "JMS_NextAttempt"];

/** @param {Record<string, unknown>} values */
function fields(values) {
  const own = Object.entries(values).filter(([name]) => !OF_THE_DELIVERY.includes(name));
  if (!own.length) return state("It has none.");
  return facts(own.map(([name, value]) => {
    if (TIMES.includes(name) && typeof value === "number") return [name, value ? moment(value) : "never"];
    const isTyped = value instanceof Object && "type" in value && "value" in value;
    return [name, h("span", { class: "mono" }, String(isTyped ? value.value : value), isTyped && h("span", { class: "quiet" }, ` (${value.type})`))];
  }));
}

/** @param {Shown} message @param {ArrayBuffer} buffer @param {AbortSignal} signal */
function body(message, buffer, signal) {
  if (!buffer.byteLength) return card("Body", [], state("It is empty."));
  const bytes = new Uint8Array(buffer).subarray(0, SHOWN_BYTES);
  const text = new TextDecoder().decode(bytes);
  const json = indented(text);
  const views = new Map([["JSON", () => json ?? ""], ["Text", () => text], ["Hex", () => hex(bytes)]].filter((_, at) => at || json).map((one) => /** @type {[string, () => string]} */ (one)));
  const [choices, shown] = [h("div", { class: "bar" }), h("pre", { tabindex: 0 })];
  /** @param {string} chosen */
  const choose = (chosen) => {
    choices.replaceChildren(...[...views.keys()].map((name) => button(name, () => {
      choose(name);
      /** @type {HTMLElement | null} */ (choices.querySelector("[aria-pressed=true]"))?.focus();
    }, { "aria-pressed": String(name === chosen) })));
    [shown.textContent, shown.className] = [views.get(chosen)?.() ?? "", chosen.toLowerCase()];
  };
  choose(json ? "JSON" : message.body_kind !== "text" && text.includes("\ufffd") ? "Hex" : "Text");
  const href = URL.createObjectURL(new Blob([buffer], { type: "application/octet-stream" }));
  signal.addEventListener("abort", () => URL.revokeObjectURL(href));
  const cut = buffer.byteLength > SHOWN_BYTES ? `, of which the first ${size(SHOWN_BYTES)} are shown` : "";
  const tools = [h("span", { class: "quiet" }, `${message.body_kind}, ${size(buffer.byteLength)}${cut}`), choices, h("a", { class: "button", href, download: "message.bin" }, "Save")];
  return card("Body", tools, shown);
}

/** @param {Route} route @param {Place} place @param {string} destination @param {string} id @returns {Child[]} */
export function messagePage(route, place, destination, id) {
  const back = withQuery(`#/${place.path}`, { subscription: place.scope.subscription, show: route.query.get("show") });
  const [tools, contents] = [h("div", { class: "bar" }), h("div", { class: "stack" })];
  live(contents, route.signal, async (signal) => {
    const [path, where] = [`${place.path}/messages/${encodeURIComponent(id)}`, { ...place.scope, from: route.query.get("from") }];
    /** @type {[Shown, Destination]} */
    const [message, page] = await Promise.all([get(path, where, signal), get(place.path, { subscription: place.scope.subscription }, signal)]);
    const buffer = await (await request(withQuery(`${path}/body`, where), { signal })).arrayBuffer();
    const [leave, key] = [() => location.replace(back), message.delay_key];
    fill(tools,
      message.state === "delayed" && key && page.may.send && button("Cancel", () => offerToCancel(place, key, leave), { class: "danger" }),
      ...(page.may.manage && !("retained" in place.scope) ? sweepButtons(place, page.takes_dead_letters, () => exactly([message]), "", leave) : []));
    const { headers, properties } = message.message;
    const attempts = /** @type {{ value?: number } | undefined} */ (properties.JMS_DeadLetterDeliveries)?.value;
    const delivery = facts([
      ["State", standing(message) || "Retained"],
      attempts === undefined ? ["Attempt", message.state && number(message.delivery_count)] : ["Failed attempts", String(attempts)],
      ["Held by", message.holder],
      ["Last error", message.last_error],
      ["Next attempt", message.next_attempt !== null && moment(message.next_attempt)],
      ["Given up because", message.dead_letter_reason],
    ]);
    return [card("Delivery", [], delivery), body(message, buffer, signal), h("div", { class: "pair" }, card("Headers", [], fields(headers)), card("Properties", [], fields(properties)))];
  }, false);
  const heading = h("div", { class: "lead" }, h("h1", {}, "Message"), h("p", { class: "quiet" }, "In ", h("a", { href: back }, place.scope.subscription ? place.label : destination)));
  return [h("div", { class: "bar" }, heading, tools), contents];
}
