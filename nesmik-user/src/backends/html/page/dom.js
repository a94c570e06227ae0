// Builds elements. Text only ever becomes a text node, so no name can be taken for markup.

import { clamp, percent } from "report/format";

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(2).filter((child) => child || child === 0);

/** `kind` is a tag, with classes after dots. Attributes that start with `on` are listeners. */
export function element(kind, attributes = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value !== undefined) made.setAttribute(name, value);
  }
  return fill(made, children);
}

export function fill(parent, ...children) {
  parent.replaceChildren();
  for (const child of present(children)) parent.append(child);
  return parent;
}

export const add = (parent, ...children) => parent.append(...present(children));
export const note = (...children) => element("p.note", {}, ...children);
export const swatch = (colour) => element("span.swatch", { style: `background: var(--${colour})` });

export function bar(share, colour) {
  const style = `width: ${percent(clamp(share || 0, 0, 1), 1)}; background: var(--${colour})`;
  return element("span.bar", {}, element("span", { style }));
}

export function link(text, follow) {
  const onclick = (event) => {
    event.preventDefault();
    follow();
  };
  return element("a", { href: "#timeline", onclick }, text);
}

/** A choice among `names`, which calls `choose` with an index. */
export function offer(select, names, choose) {
  select.addEventListener("change", () => choose(select.selectedIndex));
  return fill(
    select,
    names.map((name) => element("option", {}, name)),
  );
}

/** Sizes and clears a canvas, for drawing in CSS pixels. */
export function prepare(canvas, width, height, ratio = devicePixelRatio) {
  const [across, down] = [width, height].map((length) => Math.max(1, Math.round(length * ratio)));
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(ratio, ratio);
  return Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
}

/** Shows a box beside the pointer, or hides it if it has no content. */
export function showTip(event, ...content) {
  const tip = fill(byId("tip"), content);
  tip.hidden = !tip.hasChildNodes();
  if (tip.hidden) return;
  const place = (at, size, room) => `${Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14)}px`;
  tip.style.left = "0";
  const { width, height } = tip.getBoundingClientRect();
  tip.style.left = place(event.clientX, width, document.documentElement.clientWidth);
  tip.style.top = place(event.clientY, height, innerHeight);
}

export const hideTip = () => showTip();
