// The schedules, and running or removing one.

import { call, get } from "../api.js";
import { ask } from "../dialogs.js";
import { button, h, live, state, table } from "../dom.js";
import { link } from "../entries.js";
import { duration, moment } from "../format.js";

/** @param {Schedule} schedule */
function tools({ name, destination }) {
  const path = `schedules/${encodeURIComponent(name)}`;
  const run = () => ask({ title: `Run "${name}" now?`, label: "Run", contents: [h("p", {}, `This sends 1 message to ${destination}. Its next time stays as it is.`)] }, async () => {
    await call("POST", `${path}/run`);
    return `Sent 1 message to ${destination}.`;
  });
  const remove = () => ask({ title: `Remove "${name}"?`, label: "Remove", destroys: true, contents: [h("p", {}, "This removes 1 schedule. What it has sent stays.")] }, async () => {
    await call("DELETE", path);
    return `Removed "${name}".`;
  });
  return [button("Run now", run, { "aria-label": `Run ${name} now` }), " ", button("Remove", remove, { class: "danger", "aria-label": `Remove ${name}` })];
}

/** @param {Route} route @returns {Child[]} */
export function schedulesPage(route) {
  const list = h("div", { class: "card plain" });
  live(list, route.signal, async (signal) => {
    /** @type {{ schedules: Schedule[] }} */
    const { schedules } = await get("schedules", {}, signal);
    if (!schedules.length) return [state("There are no schedules", "A program or the command jms schedule add can store one.")];
    return [table([
      { title: "Name", cell: (one) => one.name },
      { title: "Sends to", class: "wide", cell: (one) => link(one.destination) },
      { title: "When", class: "wide", cell: (one) => (one.cron ? [h("code", {}, one.cron), ` in ${one.zone}`] : `Every ${duration(one.every_seconds)}`) },
      { title: "Next", cell: (one) => (one.next.length ? moment(one.next[0]) : "Never") },
      { title: h("span", { class: "unseen" }, "Actions"), class: "actions", cell: tools },
    ], schedules)];
  });
  return [h("h1", {}, "Schedules"), list];
}
