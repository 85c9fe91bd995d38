// The connections, and closing one.

import { call, get } from "../api.js";
import { ask } from "../dialogs.js";
import { button, h, live, state, table } from "../dom.js";
import { messages, number } from "../format.js";

const MOST_SHOWN = 200;

/** @param {Client} client */
function offerToClose({ id, holder, in_flight }) {
  const contents = [h("p", {}, `${holder} holds ${messages(in_flight)}. What it holds is delivered again, and its open transactions roll back. A client that restores its connection comes back.`)];
  ask({ title: "Close 1 connection?", label: "Close it", destroys: true, contents }, async () => {
    await call("DELETE", `connections/${id}`);
    return "Closed 1 connection.";
  });
}

/** @param {Route} route @returns {Child[]} */
export function connectionsPage(route) {
  const list = h("div", { class: "card plain" });
  const search = h("input", { type: "search", class: "narrow", placeholder: "Search by client", "aria-label": "Search by client" });
  const refresh = live(list, route.signal, async (signal) => {
    /** @type {{ connections: Client[] }} */
    const { connections } = await get("connections", {}, signal);
    const found = connections.filter((one) => one.holder.toLowerCase().includes(search.value.trim().toLowerCase()));
    if (!found.length) return [state("No connection matches.")];
    const rows = table([
      { title: "Client", cell: (one) => one.holder },
      { title: "Consumers", class: "number wide", cell: (one) => number(one.consumers) },
      { title: "Holds", class: "number", cell: (one) => number(one.in_flight) },
      {
        title: h("span", { class: "unseen" }, "Action"),
        class: "tight",
        cell: (one) => route.session.manages_all && button("Close", () => offerToClose(one), { class: "danger", "aria-label": `Close ${one.holder}`, "data-key": `close ${one.id}` }),
      },
    ], found.slice(0, MOST_SHOWN));
    return [rows, found.length > MOST_SHOWN && state(`Search to see the other ${number(found.length - MOST_SHOWN)}.`)];
  });
  search.addEventListener("input", refresh);
  return [h("div", { class: "bar" }, h("h1", {}, "Connections"), search), list];
}
