// The list of a destination's messages, and its dead letters by reason.

import { exactly, offer, offerToCancel, sweepButtons } from "../actions.js";
import { announce, get, withQuery } from "../api.js";
import { button, card, fill, form, h, here, live, state, table } from "../dom.js";
import { moment, number, words } from "../format.js";

const PAGE = 25;

/** @param {Summary} message */
export const standing = ({ state }) => state && h("span", { class: state === "backing_off" ? "badge warn" : "badge" }, words(state));

/** A message's id in the box for a selector means that message. @param {string} text */
const selectorOf = (text) => (/^ID:\S+$/.test(text) ? `JMSMessageID = '${text.replaceAll("'", "''")}'` : text);

/** @param {Summary} message */
function note({ holder, last_error, dead_letter_reason, state, delivery_time, group }) {
  const parts = [holder && `Held by ${holder}`, state === "delayed" && `Due ${moment(delivery_time)}`, group && `Group ${group}`, last_error ?? dead_letter_reason];
  return h("span", { class: "quiet clip" }, parts.filter(Boolean).join(" · "));
}

/** @param {Route} route @param {Place} place @param {Destination} page */
export function messageList(route, place, page) {
  const { query } = route;
  const [selector, contains] = [selectorOf(query.get("selector") ?? ""), query.get("contains") ?? ""];
  const isWholeTopic = "retained" in place.scope;
  const mayAct = page.may.manage && !isWholeTopic;
  /** @type {Set<Summary>} */
  const chosen = new Set();
  /** @type {Summary[]} */
  let found = [];
  const [tools, list] = [h("div", { class: "bar" }), h("div")];

  const showTools = () => {
    if (!mayAct) return;
    const [which, suffix] = chosen.size ? [() => exactly([...chosen]), ` ${number(chosen.size)} selected`] : [() => (selector ? { selector } : {}), selector ? " all that match" : " all"];
    // No action can search bodies, so "all" would mean more than is shown.
    const buttons = contains && !chosen.size ? [] : sweepButtons(place, page.takes_dead_letters, which, suffix);
    tools.replaceChildren(...buttons);
  };
  /** @param {string} label @param {Summary[]} rows */
  const checkbox = (label, rows) => {
    const box = h("input", { type: "checkbox", "aria-label": label });
    box.addEventListener("change", () => {
      rows.forEach((row) => (box.checked ? chosen.add(row) : chosen.delete(row)));
      list.querySelectorAll("tbody input").forEach((one, at) => one instanceof HTMLInputElement && (one.checked = chosen.has(found[at])));
      showTools();
    });
    return box;
  };
  /** @param {Summary} message */
  const body = ({ id, from, preview }) => {
    const href = withQuery(`#/${place.path}/messages/${encodeURIComponent(id)}`, { subscription: place.scope.subscription, show: query.get("show"), from });
    return h("a", { class: "mono clip", href }, preview.trim() || "(no text)");
  };
  /** @param {Summary} message */
  const cancel = ({ state, delay_key: key }) => state === "delayed" && key && page.may.send && button("Cancel", () => offerToCancel(place, key), { "aria-label": `Cancel ${key}` });

  live(list, route.signal, async (signal) => {
    /** @type {Summary[]} */
    const all = [];
    let from = query.get("from");
    chosen.clear();
    showTools();
    do {
      /** @type {{ messages: Summary[], next: string | null }} */
      const more = await get(`${place.path}/messages`, { ...place.scope, selector, contains, from, limit: PAGE }, signal);
      all.push(...more.messages);
      from = more.next;
      if (from && !all.length) fill(list, state("Searching…"));
    } while (from && !all.length);
    found = all;
    list.replaceChildren();
    const rows = table([
      ...(mayAct ? [{ title: checkbox("Select all on this page", found), class: "tight", cell: (/** @type {Summary} */ one) => checkbox(`Select ${one.id}`, [one]) }] : []),
      { title: "Message", class: "name", cell: (one) => [body(one), note(one)] },
      { title: "State", class: place.scope.retained ? "hidden" : "tight", cell: (one) => [standing(one), cancel(one)] },
      { title: "Attempt", class: page.takes_dead_letters || isWholeTopic ? "hidden" : "number tight wide", cell: (one) => number(one.delivery_count) },
      { title: "Sent", class: "tight wide quiet", cell: (one) => moment(one.timestamp) },
    ], found);
    const none = query.has("from") ? "There are no more messages." : selector || contains ? "No message matches." : "There are no messages.";
    const pages = h("div", { class: "bar tools end" },
      button("Refresh", () => announce("changed")),
      query.has("from") && h("a", { class: "button", href: here(route, { from: null }) }, "First page"),
      from && h("a", { class: "button", href: here(route, { from }) }, "Next page"));
    return [found.length ? rows : state(none), pages];
  }, false);

  const inputs = [["selector", "Selector, such as region = 'eu', or a message's id", "Selector"], ["contains", "Text in the body", "Text in the body"]]
    .map(([name, placeholder, label]) => h("input", { type: "search", placeholder, "aria-label": label, value: query.get(name), spellcheck: "false", autocapitalize: "none" }));
  const search = () => {
    const next = here(route, { selector: inputs[0].value.trim(), contains: inputs[1].value, from: null });
    if (next === location.hash) announce("changed");
    location.hash = next;
  };
  const tabs = [["Retained", null], ["Delayed", "delayed"]].map(([title, show]) =>
    h("a", { href: here(route, { show, from: null }), "aria-current": query.get("show") === show && "true" }, title));
  return card("Messages", [isWholeTopic ? h("div", { class: "tabs" }, ...tabs) : tools], form({ class: "bar", role: "search" }, search, ...inputs, h("button", {}, "Search")), list);
}

/** @param {Route} route @param {Place} place @param {Destination} page */
export function deadLetterGroups(route, place, page) {
  const list = h("div");
  live(list, route.signal, async (signal) => {
    /** @type {Map<string, Group>} */
    const groups = new Map();
    let [from, others] = [/** @type {string | null} */ (null), 0];
    const shown = () => {
      const all = [...groups.values()].sort((one, other) => other.count - one.count);
      const rest = all.slice(20).reduce((sum, one) => sum + one.count, others);
      const rows = table([
        { title: "Reason", class: "name", cell: (one) => h("a", { href: here(route, { selector: one.selector, contains: null, from: null }) }, one.reason ?? "No reason is given.") },
        { title: "Messages", class: "number tight", cell: (one) => number(one.count) },
        { title: h("span", { class: "unseen" }, "Action"), class: "tight wide", cell: (one) => page.may.manage && button("Send back", () => offer("redrive", place, { selector: one.selector })) },
      ], all.slice(0, 20));
      const remarks = [rest > 0 && `Other reasons: ${number(rest)}.`, from && "Still counting…"].filter(Boolean).join(" ");
      return [all.length ? rows : state("There are no dead letters."), remarks && h("p", { class: "tools quiet" }, remarks)];
    };
    do {
      /** @type {{ reasons: Group[], others: number, next: string | null }} */
      const more = await get(`${place.path}/reasons`, { from }, signal);
      more.reasons.forEach((one) => groups.set(one.selector, { ...one, count: one.count + (groups.get(one.selector)?.count ?? 0) }));
      [from, others] = [more.next, others + more.others];
      fill(list, ...shown());
    } while (from);
    return shown();
  }, false);
  return card("Dead letters by reason", [], list);
}
