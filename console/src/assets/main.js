// The frame around the pages, and which page an address shows.

import { outcome } from "./actions.js";
import { call, events, get, keepToken } from "./api.js";
import { attempt, follow } from "./dialogs.js";
import { button, h, live, part, state } from "./dom.js";
import { connectionsPage } from "./pages/connections.js";
import { destinationPage } from "./pages/destination.js";
import { messagePage } from "./pages/message.js";
import { overviewPage } from "./pages/overview.js";
import { schedulesPage } from "./pages/schedules.js";
import { signInPage } from "./pages/sign-in.js";

/** @type {Session | null} */
let session = null;
let visit = new AbortController();

/** Leaves the page that is shown. */
function leave() {
  visit.abort();
  visit = new AbortController();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  return visit.signal;
}

/** @param {Child[]} contents */
function present(contents) {
  const main = part("main");
  const key = document.activeElement?.getAttribute("data-key");
  main.replaceChildren(...h("div", {}, ...contents).childNodes);
  document.title = [main.querySelector("h1")?.textContent, "jms"].filter(Boolean).join(" · ");
  const controls = /** @type {HTMLElement[]} */ ([...main.querySelectorAll("[data-key], [autofocus]")]);
  (controls.find((one) => one.autofocus || one.dataset.key === key) ?? main).focus({ preventScroll: true });
}

/** @param {Route} route @returns {Child[]} */
function pageFor(route) {
  const [section, name, inner, id] = route.path.split("/");
  if ((section === "queues" || section === "topics") && name) {
    const subscription = route.query.get("subscription");
    const scope = subscription ? { subscription: Number(subscription) } : section === "topics" ? { retained: route.query.get("show") !== "delayed" } : {};
    const destination = `${section.slice(0, -1)}:${decodeURIComponent(name)}`;
    const place = { path: `${section}/${name}`, label: subscription ? `a subscription to ${destination}` : destination, scope };
    return inner === "messages" && id ? messagePage(route, place, destination, decodeURIComponent(id)) : destinationPage(route, place, destination);
  }
  const page = new Map([["", overviewPage], ["schedules", schedulesPage], ["connections", connectionsPage]]).get(route.path);
  if (!page) throw new URIError("no such page");
  return page(route);
}

/** @param {HashChangeEvent} [event] */
function show(event) {
  if (!session) return;
  const [, path = "", query = ""] = /^#\/([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const sections = [
    ["", "Overview", true],
    ["schedules", "Schedules", session.capabilities.includes("Schedules")],
    ["connections", "Connections", session.capabilities.includes("Inspection") && session.views_all],
  ].filter(([, , isOffered]) => isOffered);
  part("nav").replaceChildren(...sections.map(([own, title]) => h("a", { href: `#/${own}`, "aria-current": own === path && "page" }, String(title))));
  try {
    present(pageFor({ path, query: new URLSearchParams(query), session, signal: leave() }));
  } catch (error) {
    if (!(error instanceof URIError)) throw error;
    present([state("Not found", "The console has no page at this address.")]);
  }
  if (event && event.oldURL.split("?")[0] !== event.newURL.split("?")[0]) scrollTo(0, 0);
}

function signOut() {
  if (document.querySelector(".sign-in")) return;
  session = null;
  keepToken(null);
  leave();
  ["nav", "account", "notices"].forEach((id) => part(id).replaceChildren());
  present(signInPage(enter));
}

function enter() {
  const region = h("div");
  present([region]);
  live(region, leave(), async (signal) => {
    session = /** @type {Session} */ (await get("session", {}, signal));
    const { user } = session;
    if (user !== null) part("account").replaceChildren(h("span", {}, user), button("Sign out", () => call("DELETE", "session").then(signOut, signOut)));
    show();
    /** @type {{ jobs: Job[] }} */
    const { jobs } = await get("jobs");
    for (const job of jobs.filter((one) => one.state === "running")) attempt(async () => outcome(`Ended "${job.action}" with`, await follow(job, job.action)));
    return [];
  }, false);
}

events.addEventListener("silent", () => (part("offline").hidden = false));
events.addEventListener("answered", () => (part("offline").hidden = true));
events.addEventListener("signed-out", signOut);
addEventListener("hashchange", show);
enter();
