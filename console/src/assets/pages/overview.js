// Whether anything is wrong, and the list of destinations.

import { get, pathOf } from "../api.js";
import { charts } from "../chart.js";
import { ask } from "../dialogs.js";
import { button, card, field, h, here, live, state, tiles } from "../dom.js";
import { badge, entryTable, link } from "../entries.js";
import { duration, number, rate, size } from "../format.js";

const PAGE = 50;

/** @param {Overview} overview @param {Route} route */
function attention({ problems, problem_count: count }, route) {
  if (!count) return h("p", { class: "calm" }, "Nothing needs attention.");
  const lines = problems.map((entry) => {
    const reason = entry.reasons.find((one) => one.is_problem) ?? entry.reasons[0];
    return h("li", {}, h("span", { class: "label" }, badge(reason)), h("span", { class: "where" }, link(entry.destination, entry.subscription)), h("span", { class: "text quiet clip" }, reason.text));
  });
  const more = count > problems.length && h("a", { href: here(route, { problems: true, search: null, offset: null }) }, `List all ${number(count)} below`);
  return card("Needs attention", [more], h("ul", { class: "lines" }, ...lines));
}

function offerToOpen() {
  const name = h("input", { required: true, placeholder: "queue:NAME or topic:NAME", autocomplete: "off" });
  const contents = [h("p", {}, "A queue is listed only while it has messages or consumers. Open any other by its name, to send to it."), field("Name", name)];
  ask({ title: "Open a destination", label: "Open", contents }, async () => {
    location.hash = `#/${pathOf(name.value.trim()) ?? pathOf(`queue:${name.value.trim()}`)}`;
  });
}

/** @param {Route} route */
function destinations(route) {
  const { query, signal } = route;
  const search = h("input", { type: "search", class: "narrow", placeholder: "Search by name", "aria-label": "Search by name", value: query.get("search") });
  const list = h("div");
  const refresh = live(list, signal, async (own) => {
    const [sort, offset, problems] = [query.get("sort") ?? "depth", Number(query.get("offset")) || 0, query.has("problems")];
    /** @type {{ total: number, destinations: Entry[] }} */
    const { total, destinations } = await get("destinations", { search: search.value, sort, offset, problems, limit: PAGE }, own);
    if (!total && (search.value || problems)) return [state("Nothing matches.")];
    if (!total) return [state("There are no destinations yet", "A queue appears here once it has a message or a consumer.")];
    const pages = h("div", { class: "bar tools" },
      h("span", { class: "lead quiet" }, `${number(Math.min(total, offset + 1))} to ${number(Math.min(total, offset + PAGE))} of ${number(total)}`),
      offset > 0 && h("a", { class: "button", "data-key": "previous", href: here(route, { offset: Math.max(0, offset - PAGE) || null }) }, "Previous"),
      offset + PAGE < total && h("a", { class: "button", "data-key": "next", href: here(route, { offset: offset + PAGE }) }, "Next"));
    return [entryTable(destinations, sort, (key) => here(route, { sort: key, offset: null })), (total > PAGE || offset > 0) && pages];
  });
  search.addEventListener("input", () => {
    query.set("search", search.value);
    query.delete("offset");
    history.replaceState(null, "", here(route, {}));
    refresh();
  });
  const all = query.has("problems") && h("a", { href: here(route, { problems: null, offset: null }) }, "Also show those that are well");
  return card("Destinations", [all, search, button("Open…", offerToOpen)], list);
}

/** @param {Route} route @returns {Child[]} */
export function overviewPage(route) {
  const summary = h("div", { class: "stack" });
  live(summary, route.signal, async (signal) => {
    /** @type {Overview} */
    const overview = await get("overview", {}, signal);
    const figures = tiles([
      ["Depth", number(overview.depth)],
      ["Oldest", duration(overview.oldest_age_seconds)],
      ["In", rate(overview.in_per_second)],
      ["Out", rate(overview.out_per_second)],
      ["Dead letters", number(overview.dead_letters), overview.dead_letters > 0],
      overview.disk_bytes !== null && ["Disk use", size(overview.disk_bytes)],
    ]);
    return [figures, attention(overview, route), charts(overview.history)];
  });
  return [h("h1", { class: "unseen" }, "Overview"), summary, destinations(route)];
}
