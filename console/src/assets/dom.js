// Building and refreshing the page. Text only ever becomes text nodes.

import { Failure, events, withQuery } from "./api.js";

const REFRESH_MILLIS = 2000;

/** @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Fields} attributes @param {...Child} children */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== null && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.filter(Boolean));

/** @param {string} id */
export const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** Replaces what a region shows, but never under the user's hands: the focus stays, and so does text
 * that is selected.
 * @param {HTMLElement} region @param {...Child} children */
export function fill(region, ...children) {
  const next = /** @type {HTMLElement} */ (region.cloneNode());
  next.append(...present(children));
  const selection = getSelection();
  if (next.isEqualNode(region) || (selection?.toString() && region.contains(selection.anchorNode)) || region.querySelector(":active")) return;
  /** @param {Element} control */
  const identity = (control) => control.getAttribute("data-key") ?? `${control.getAttribute("href")} ${control.getAttribute("aria-label") ?? control.textContent}`;
  const focused = region.contains(document.activeElement) && document.activeElement && identity(document.activeElement);
  const offsets = [...region.querySelectorAll(".scroll")].map((one) => one.scrollLeft);
  region.replaceChildren(...next.childNodes);
  region.querySelectorAll(".scroll").forEach((one, at) => (one.scrollLeft = offsets[at] ?? 0));
  const controls = /** @type {HTMLElement[]} */ ([...region.querySelectorAll("a, button, input")]);
  controls.find((control) => identity(control) === focused)?.focus({ preventScroll: true });
}

/** @param {string} label @param {() => unknown} action @param {Fields} [attributes] */
export function button(label, action, attributes = {}) {
  const element = h("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", action);
  return element;
}

/** @param {Fields} attributes @param {() => unknown} action @param {...Child} children */
export function form(attributes, action, ...children) {
  const element = h("form", attributes, ...children);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
  return element;
}

/** @param {string} label @param {HTMLElement} input */
export const field = (label, input) => h("label", { class: "field" }, label, input);

/** The address of this page with some of its query changed. @param {Route} route @param {Fields} changes */
export const here = (route, changes) => withQuery(`#/${route.path}`, { ...Object.fromEntries(route.query), ...changes });

/** @param {string} title @param {Child[]} tools @param {...Child} contents */
export const card = (title, tools, ...contents) =>
  h("section", { class: "card", "aria-label": title }, h("div", { class: "bar" }, h("h2", {}, title), ...tools), ...contents);

/** What stands in for contents that are not there. @param {string} title @param {string} [detail] */
export const state = (title, detail = "") => h("p", { class: "state" }, detail ? h("strong", {}, title) : title, detail);

/** @param {unknown} error */
export function failed(error) {
  /** @type {Record<number, string>} */
  const titles = { 0: "Disconnected", 400: "That cannot be used", 403: "Not allowed", 404: "Not found", 501: "This provider does not offer that" };
  return state((error instanceof Failure && titles[error.status]) || "Something went wrong", explain(error));
}

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

/** @template T
 * @typedef {{ title: Child, cell: (row: T) => Child | Child[], class?: string, sort?: string | false }} Column */

/** @template T @param {Column<T>[]} columns @param {T[]} rows */
export function table(columns, rows) {
  const head = columns.map((column) => h("th", { scope: "col", class: column.class, "aria-sort": column.sort }, column.title));
  const body = rows.map((row) => h("tr", {}, ...columns.map((column) => h("td", { class: column.class }, ...[column.cell(row)].flat()))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, ...head)), h("tbody", {}, ...body)));
}

/** Names with their values. Those that have none are left out. @param {[string, Child][]} rows */
export function facts(rows) {
  const given = rows.filter(([, value]) => value || value === "");
  return h("table", { class: "facts" }, h("tbody", {}, ...given.map(([name, value]) => h("tr", {}, h("th", { scope: "row" }, name), h("td", {}, value)))));
}

/** @param {([string, string] | [string, string, boolean] | false)[]} all Labels, values, and whether each alarms. */
export const tiles = (all) =>
  h("dl", { class: "tiles" }, ...all.map((one) => one && h("div", { class: one[2] ? "card alarm" : "card" }, h("dt", {}, one[0]), h("dd", {}, one[1]))));

/** Shows what `load` gives, now and after each change that the user makes. While the server is silent,
 * what was shown last stays.
 * @param {HTMLElement} region @param {AbortSignal} signal @param {(signal: AbortSignal) => Promise<Child[]>} load
 * @param {boolean} [repeats] Whether to load it again every few seconds.
 * @returns {() => void} Loads it again at once. */
export function live(region, signal, load, repeats = true) {
  let [attempt, timer, hasLoaded] = [new AbortController(), 0, false];
  const refresh = async () => {
    attempt.abort();
    clearTimeout(timer);
    attempt = new AbortController();
    const own = AbortSignal.any([signal, attempt.signal]);
    let goesOn = repeats;
    try {
      const contents = document.hidden && hasLoaded && repeats ? null : await load(own);
      if (contents && !own.aborted) fill(region, ...contents);
      hasLoaded = true;
    } catch (error) {
      const isSilent = error instanceof Failure && error.status === 0;
      if (!own.aborted && !(isSilent && hasLoaded)) fill(region, failed(error));
      goesOn ||= isSilent;
    }
    if (goesOn && !own.aborted) timer = setTimeout(refresh, REFRESH_MILLIS);
  };
  fill(region, state("Loading…"));
  events.addEventListener("changed", refresh, { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  refresh();
  return refresh;
}
