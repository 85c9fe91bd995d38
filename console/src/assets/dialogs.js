// Questions, notices and the progress of jobs.

import { Failure, announce, call, get } from "./api.js";
import { button, explain, form, h, part } from "./dom.js";
import { number } from "./format.js";

const NOTICE_MILLIS = 8000;
const POLL_MILLIS = 400;

/** Shows a notice for a while. That of a failure stays until it is dismissed.
 * @param {string} text @param {boolean} [isFailure] */
export function notify(text, isFailure = false) {
  const notice = h("div", { class: "card bar" }, h("p", { class: isFailure ? "lead error" : "lead" }, text));
  if (isFailure) notice.append(button("Dismiss", () => notice.remove()));
  else setTimeout(() => notice.remove(), NOTICE_MILLIS);
  part("notices").append(notice);
}

/** Does something, tells how it went, and has the page load again.
 * @param {() => Promise<string>} work It gives the words for its success. */
export async function attempt(work) {
  await work().then(notify, (error) => notify(explain(error), true));
  announce("changed");
}

/** Asks first, and keeps the dialog open with the error if the work fails.
 * @param {{ title: string, label: string, destroys?: boolean, contents: Child[] }} question
 * @param {() => Promise<string | void>} work It can give the words for its success. */
export function ask({ title, label, destroys = false, contents }, work) {
  const error = h("p", { class: "error", role: "alert" });
  const confirm = h("button", { class: destroys ? "primary danger" : "primary" }, label);
  const submit = async () => {
    confirm.disabled = true;
    try {
      const words = await work();
      if (words) notify(words);
      dialog.close();
      announce("changed");
    } catch (failure) {
      error.textContent = explain(failure);
    }
    confirm.disabled = false;
  };
  const buttons = h("div", { class: "bar end" }, button("Cancel", () => dialog.close()), confirm);
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title }, form({ class: "stack" }, submit, h("h2", {}, title), ...contents, error, buttons));
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

/** Shows a job's progress until it has ended, wherever the user goes meanwhile.
 * @param {Job} job @param {string} title @returns {Promise<Job>} */
export async function follow(job, title) {
  const [bar, count] = [h("progress", { "aria-label": title }), h("span", { class: "lead quiet" })];
  const stop = button("Stop", () => call("DELETE", `jobs/${job.id}`).catch((error) => notify(explain(error), true)));
  const notice = h("div", { class: "card stack" }, title, bar, h("div", { class: "bar" }, count, stop));
  if (job.state === "running") part("notices").append(notice);
  try {
    while (job.state === "running") {
      [bar.max, bar.value, count.textContent] = [job.total || 1, job.examined, `${number(job.examined)} of ${number(job.total)}`];
      await new Promise((resume) => setTimeout(resume, POLL_MILLIS));
      job = await get(`jobs/${job.id}`).catch((error) => (error instanceof Failure && error.status === 0 ? job : Promise.reject(error)));
    }
  } finally {
    notice.remove();
  }
  if (job.error) throw new Failure(500, job.error);
  return job;
}
