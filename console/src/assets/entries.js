// Queues, topics and subscriptions, as lists show them.

import { pathOf, withQuery } from "./api.js";
import { h, table } from "./dom.js";
import { duration, number, rate, words } from "./format.js";

/** @param {NonNullable<Entry["subscription"]>} subscription */
export const subscriptionName = ({ name, client_id }) => (name === null ? "unnamed" : client_id ? `${client_id}/${name}` : name);

/** @param {string} destination @param {Entry["subscription"]} [subscription] */
export function link(destination, subscription = null) {
  const path = pathOf(destination);
  const text = destination.replace(/^queue:/, "") + (subscription ? ` › ${subscriptionName(subscription)}` : "");
  return path ? h("a", { href: withQuery(`#/${path}`, { subscription: subscription?.id }) }, text) : h("span", {}, text);
}

/** @param {Reason} reason */
export function badge({ cause, is_problem }) {
  const isGrave = ["full", "dead_letters"].includes(cause);
  return h("span", { class: `badge ${isGrave ? "bad" : is_problem ? "warn" : ""}` }, cause === "no_selector_matches" ? "Not selected" : words(cause));
}

/** @param {Entry[]} entries @param {string} [sort] @param {(sort: string) => string} [sortedBy] The address of another order. */
export function entryTable(entries, sort = "", sortedBy = undefined) {
  /** @param {string} title @param {string} key */
  const sortable = (title, key) => ({
    title: sortedBy ? h("a", { href: sortedBy(key), "data-key": `sort ${key}` }, key === sort ? `${title} ↓` : title) : title,
    sort: key === sort && (key === "name" ? "ascending" : "descending"),
  });
  /** @param {Entry} one */
  const notes = (one) => [
    ...one.reasons.filter(({ cause }) => cause !== "consumers_busy").map(badge),
    one.retained > 0 && h("span", { class: "badge" }, `Retains ${number(one.retained)}`),
  ];
  return table([
    { ...sortable("Name", "name"), class: "name", cell: (one) => link(one.destination, one.subscription) },
    { title: "State", class: "wide", cell: notes },
    { ...sortable("Depth", "depth"), class: "number", cell: (one) => number(one.depth) },
    { ...sortable("Oldest", "oldest"), class: "number", cell: (one) => duration(one.oldest_age_seconds) },
    { ...sortable("In", "in"), class: "number wide", cell: (one) => rate(one.in_per_second) },
    { ...sortable("Out", "out"), class: "number wide", cell: (one) => rate(one.out_per_second) },
    { ...sortable("Consumers", "consumers"), class: "number wide", cell: (one) => number(one.consumers) },
  ], entries);
}
