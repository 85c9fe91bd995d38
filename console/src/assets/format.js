// Numbers, sizes and times for people.

/** @param {number} value */
export const number = (value) => value.toLocaleString("en");

/** @param {number} value */
export const brief = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: value < 10 ? 2 : 3 });

/** @param {number} perSecond */
export const rate = (perSecond) => `${brief(perSecond)}/s`;

/** @param {number} count */
export const messages = (count) => `${number(count)} ${count === 1 ? "message" : "messages"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const value = (bytes / 1024 ** power).toLocaleString("en", { maximumFractionDigits: 1 });
  return `${value} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number | null} seconds */
export function duration(seconds) {
  if (seconds === null) return "–";
  /** @type {[number, string][]} */
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.floor(seconds / length)} ${unit}`;
}

/** @param {number | string} time */
export function moment(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? String(time) : date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

/** A name such as `no_consumer` in words. @param {string} name */
export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

/** Sixteen bytes to a line, with their offset and their ASCII. @param {Uint8Array} bytes */
export function hex(bytes) {
  return Array.from({ length: Math.ceil(bytes.length / 16) }, (_, line) => {
    const row = [...bytes.subarray(line * 16, line * 16 + 16)];
    const digits = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const ascii = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : ".")).join("");
    return `${(line * 16).toString(16).padStart(8, "0")}  ${digits.padEnd(47)}  ${ascii}`;
  }).join("\n");
}

/** JSON with a line for each value, or null if the text is no JSON. It changes only blanks, since
 * parsing would round long numbers and drop repeated keys.
 * @param {string} text */
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 40))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token.length > 1 || !token.trim()) return token.trim();
    depth += Number("{[".includes(token)) - Number("}]".includes(token));
    return token === ":" ? ": " : "}]".includes(token) ? line() + token : token + line();
  });
}
