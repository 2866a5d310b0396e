"use strict";
// Building elements. Text only ever goes in as text nodes, so names cannot become markup.

const byId = (id) => document.getElementById(id);
const readJson = (node) => JSON.parse(node.textContent);
const COLOURS = readJson(byId("colours"));
const colour = (index) => COLOURS[index % COLOURS.length];
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const minus = (a, b) => a.map((value, x) => value - b[x]);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child instanceof Node || typeof child === "string"));
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const swatch = (index) => html("i", { class: "swatch", style: `background:${colour(index)}` });
const tag = (text, kind = "") => html("span", { class: `tag ${kind}` }, text);

function figure(value, digits = 3) {
  if (value === null) return "";
  const options = Math.abs(value) >= 10 ** digits
    ? { maximumFractionDigits: 0 }
    : { minimumSignificantDigits: digits, maximumSignificantDigits: digits };
  return value.toLocaleString("en", options);
}

// The largest of 1, 2, 5, 10, 20 ... that is at most `value`.
function roundStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return Number((power * ([5, 2].find((factor) => factor * power <= value) ?? 1)).toPrecision(1));
}
