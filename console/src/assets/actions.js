// What an operator can do to messages.

import { call, request, withQuery } from "./api.js";
import { ask, attempt, follow, notify } from "./dialogs.js";
import { button, explain, field, h } from "./dom.js";
import { messages } from "./format.js";

/** @typedef {"purge" | "move" | "redrive" | "retry"} Sweep */
/** @typedef {{ ids?: string[], places?: string[], selector?: string }} Which */

/** What a button says, and what is said once it is done. @type {Record<Sweep, [string, string]>} */
const VERBS = { purge: ["Delete", "Deleted"], move: ["Move", "Moved"], redrive: ["Send back", "Sent back"], retry: ["Retry", "Retried"] };

/** Senders can give two messages the same id, so the places are named too, where they are known.
 * @param {Summary[]} chosen @returns {Which} */
export function exactly(chosen) {
  const places = chosen.flatMap((one) => one.place ?? []);
  return { ids: chosen.map((one) => one.id), ...(places.length === chosen.length && { places }) };
}

/** @param {string} verb @param {Job} job */
export function outcome(verb, job) {
  const held = job.in_flight ? ` Consumers hold ${messages(job.in_flight)}, which stayed.` : "";
  const stranded = job.stranded ? ` Nothing would take ${messages(job.stranded)}, which stayed.` : "";
  return `${verb} ${messages(job.messages ?? 0)}${job.state === "stopped" ? ", and stopped" : ""}.${held}${stranded}`;
}

/** Counts the messages, asks, and then touches no more than it has counted.
 * @param {Sweep} sweep @param {Place} place @param {Which} which @param {() => void} [then] */
export async function offer(sweep, place, which, then = () => {}) {
  const [label, done] = VERBS[sweep];
  /** @param {Sweep} name @param {object} more @returns {Promise<Job>} */
  const begin = (name, more) => call("POST", `${place.path}/${name}`, { subscription: place.scope.subscription, ...which, ...more });
  let counted;
  try {
    counted = await follow(await begin(sweep === "move" ? "purge" : sweep, { dry_run: true }), "Counting messages");
  } catch (error) {
    return notify(explain(error), true);
  }
  const limit = counted.messages;
  if (counted.state === "stopped") return;
  if (!limit) return notify(sweep === "retry" ? "None of these messages is backing off." : outcome("There are", counted));

  const to = h("input", { required: true, placeholder: "queue:NAME or topic:NAME", autocomplete: "off" });
  const [count, matching] = [messages(limit), which.selector ? ", which is all that match" : ""];
  const effects = {
    purge: `This deletes ${count} from ${place.label}${matching}. That cannot be undone.`,
    move: `This moves ${count} from ${place.label}${matching}. The order is kept, and each begins a fresh count of attempts.`,
    redrive: `This takes ${count} from ${place.label}${matching}. Each returns to where it came from, with a fresh count of attempts.`,
    retry: `This ends the backoff of ${count} in ${place.label}${matching}.`,
  };
  const contents = [
    h("p", {}, effects[sweep]),
    which.selector && h("code", {}, which.selector),
    sweep === "move" && field("Move to", to),
  ];
  ask({ title: `${label} ${messages(limit)}?`, label, destroys: sweep === "purge", contents }, async () => {
    const target = to.value.trim().replace(/^(?!queue:|topic:)/, "queue:");
    const job = await begin(sweep, { limit, ...(sweep === "move" && { to: target }) });
    attempt(async () => outcome(done, await follow(job, `${label} ${messages(limit)}`)));
    then();
  });
}

/** The buttons for some messages of a place.
 * @param {Place} place @param {boolean} areDeadLetters @param {() => Which} which @param {string} suffix @param {() => void} [then] */
export function sweepButtons(place, areDeadLetters, which, suffix, then = undefined) {
  /** @type {Sweep[]} */
  const sweeps = [areDeadLetters ? "redrive" : "retry", "move", "purge"];
  return sweeps.map((sweep) =>
    button(`${VERBS[sweep][0]}${suffix}`, () => offer(sweep, place, which(), then), { class: sweep === "purge" && "danger", "data-key": sweep }));
}

/** @param {Place} place @param {string} key @param {() => void} [then] */
export function offerToCancel(place, key, then = () => {}) {
  const contents = [h("p", {}, `The message that waits in ${place.label} under the key "${key}" will never be delivered.`)];
  ask({ title: "Cancel 1 delayed message?", label: "Cancel the message", destroys: true, contents }, async () => {
    await call("DELETE", `${place.path}/delayed/${encodeURIComponent(key)}`);
    then();
    return "Cancelled 1 message.";
  });
}

/** @param {Place} place @param {string} destination */
export function offerToSend(place, destination) {
  const text = h("textarea", { class: "mono", rows: 7, spellcheck: "false" });
  const properties = h("textarea", { class: "mono", rows: 2, placeholder: "region=eu\nquantity:int=3", spellcheck: "false" });
  const [priority, delay] = [h("input", { type: "number", min: 0, max: 9, placeholder: 4 }), h("input", { placeholder: "none, or such as 5m" })];
  const contents = [field("Text", text), field("Properties, one on each line", properties), field("Priority", priority), field("Delay", delay)];
  ask({ title: `Send to ${destination}`, label: "Send", contents }, async () => {
    /** @type {Fields} */
    const fields = { priority: priority.value, delay: delay.value.trim() };
    for (const line of properties.value.split("\n").filter((one) => one.trim())) {
      const [, name, value] = /^([^=]+)=(.+)$/.exec(line.trim()) ?? [];
      if (!name) throw new Error(`Write the property "${line}" as NAME=VALUE.`);
      fields[`property.${name.trim()}`] = value.trim();
    }
    await request(withQuery(`${place.path}/messages`, fields), { method: "POST", body: text.value, headers: { "Content-Type": "text/plain" } });
    return "Sent 1 message.";
  });
}
