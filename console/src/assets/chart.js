// Line charts of the last hour.

import { card, h, state } from "./dom.js";
import { brief, number, rate } from "./format.js";

/** @param {string} tag @param {Record<string, string>} attributes @param {...Node} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

/** The least round number that is no less. @param {number} value */
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** @param {string} title @param {Point[]} points @param {(value: number) => string} format
 * @param {[string, (point: Point) => number][]} series */
function chart(title, points, format, series) {
  if (points.length < 2) return card(title, [], state("The chart begins in a few seconds."));
  const [first, last] = [points[0], points[points.length - 1]];
  const top = roundedUp(Math.max(...series.flatMap(([, value]) => points.map(value))));
  const colours = ["first", "second"];
  const lines = series.map(([, value], at) => {
    const line = points.map((point) => `${((point.time - first.time) / (last.time - first.time || 1)) * 100},${100 - (value(point) / top) * 100}`).join("L");
    return svg("g", { class: colours[at] }, svg("path", { class: "area", d: `M0,100L${line}L100,100Z` }), svg("path", { class: "series", d: `M${line}` }));
  });
  const legend = series.map(([name, value]) => `${name} ${format(value(last))}`);
  const label = `${title}: ${legend.join(", ")}`;
  const picture = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label }, svg("path", { d: "M0,0H100M0,50H100M0,100H100" }), ...lines);
  const timeStyle = last.time - first.time < 300_000 ? "medium" : "short";
  const times = [first.time, (first.time + last.time) / 2, last.time].map((time) => h("span", {}, new Date(time).toLocaleTimeString(undefined, { timeStyle })));
  const scale = [top, top / 2, 0].map((value) => h("span", {}, brief(value)));
  const keys = series.map(([name], at) => series.length > 1 && h("span", { class: colours[at] }, `${at ? "┅" : "━"} ${name}`));
  return card(title, keys, h("div", { class: "chart" }, h("div", { class: "scale" }, ...scale), picture, h("div", { class: "times" }, ...times)));
}

/** @param {Point[]} points */
export const charts = (points) =>
  h("div", { class: "pair" },
    chart("Messages a second", points, rate, [["In", (point) => point.in_per_second], ["Out", (point) => point.out_per_second]]),
    chart("Depth", points, number, [["Messages", (point) => point.depth]]));
