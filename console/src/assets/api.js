// Requests to the JSON API.

const BASE = new URL("../api/", location.href);
const TOKEN = `jms-token ${BASE.pathname}`;
const PATIENCE_MILLIS = 10_000;

/** Tells of `answered`, `silent`, `signed-out` and `changed`. */
export const events = new EventTarget();

/** A request that has failed. Its status is 0 if the server gave no answer. */
export class Failure extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)));
    this.status = status;
  }
}

/** @param {string} name */
export const announce = (name) => events.dispatchEvent(new Event(name));

/** @param {string | null} token */
export function keepToken(token) {
  if (token) localStorage.setItem(TOKEN, token);
  else localStorage.removeItem(TOKEN);
}

/** A path with those of the fields that have a value. @param {string} path @param {Fields} fields */
export function withQuery(path, fields) {
  const given = Object.entries(fields).filter(([, value]) => ![null, undefined, "", false].some((none) => none === value));
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return given.length ? `${path}?${query}` : path;
}

/** @param {string} path @param {RequestInit & { headers?: Record<string, string> }} options */
export async function request(path, options) {
  const token = localStorage.getItem(TOKEN);
  const headers = { "X-Requested-With": "console", ...(token && { Authorization: `Bearer ${token}` }), ...options.headers };
  const slow = setTimeout(announce, PATIENCE_MILLIS, "silent");
  const response = await fetch(new URL(path, BASE), { ...options, headers }).catch(() => null);
  clearTimeout(slow);
  options.signal?.throwIfAborted();
  if (!response) {
    announce("silent");
    throw new Failure(0, "the server does not answer");
  }
  announce("answered");
  if (response.ok) return response;
  if (response.status === 401 && options.method !== "POST") announce("signed-out");
  const problem = await response.json().catch(() => ({}));
  throw new Failure(response.status, problem.error ?? `the server answers with the status ${response.status}`);
}

/** Keeps a whole number that JavaScript would round as its digits.
 * @param {string} _ @param {unknown} value @param {{ source?: string }} [context] */
const exact = (_, value, context) => (Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value);

/** @template T @param {string} path @param {Fields} [fields] @param {AbortSignal} [signal] @returns {Promise<T>} */
export async function get(path, fields = {}, signal = undefined) {
  return JSON.parse(await (await request(withQuery(path, fields), { signal })).text(), exact);
}

/** @template T @param {string} method @param {string} path @param {object} [body] @returns {Promise<T>} */
export async function call(method, path, body = undefined) {
  const response = await request(path, { method, body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
  return response.status === 204 ? /** @type {T} */ (undefined) : response.json();
}

/** The path of `queue:NAME` or `topic:NAME`. A temporary destination has none. @param {string} destination */
export function pathOf(destination) {
  const [, kind, name] = /^(queue|topic):(.*)$/s.exec(destination) ?? [];
  return kind ? `${kind}s/${encodeURIComponent(name)}` : null;
}
