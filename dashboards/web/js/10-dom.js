// Builds elements. Strings only ever become text nodes, so nothing from a log is read as markup.

/**
 * A class name, or attributes. `style` goes through the CSSOM, which the content security policy allows.
 * @typedef {string | { style?: Record<string, string>, [name: string]: unknown }} Attributes
 */

/**
 * @template {HTMLElement | SVGElement} T
 * @param {T} node
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(node, attributes, children) {
  const { style, ...rest } = typeof attributes === "string" ? { class: attributes || null, style: {} } : attributes;
  Object.assign(node.style, style);
  for (const [name, value] of Object.entries(rest)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value !== null && value !== undefined) node.setAttribute(name, String(value));
  }
  node.append(...nodesOf(children));
  return node;
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function nodesOf(child) {
  if (!child) return [];
  return typeof child === "string" || child instanceof Node ? [child] : child.flatMap(nodesOf);
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function el(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {number} fraction */
function cssPercent(fraction) {
  return `${(100 * fraction).toFixed(3)}%`;
}

const FOCUSABLE = "a, button, summary, input, select, textarea, [tabindex]";

/**
 * Replaces a region's content. The keyboard focus stays on the control that has the same name.
 * @param {HTMLElement} region
 * @param {Child} content
 */
function repaint(region, content) {
  const controls = () => /** @type {HTMLElement[]} */ ([...region.querySelectorAll(FOCUSABLE)]);
  const nameOf = (/** @type {HTMLElement} */ control) => control.dataset.key ?? control.textContent;
  const focused = controls().find((control) => control === document.activeElement);
  const namesakes = () => controls().filter((control) => focused && nameOf(control) === nameOf(focused));
  const place = focused ? namesakes().indexOf(focused) : -1;
  const scrolled = [...region.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  region.replaceChildren(...nodesOf(content));
  region.querySelectorAll(".scroll").forEach((box, index) => {
    const [left, top] = scrolled[index] ?? [];
    if (left || top) box.scrollTo(left, top);
  });
  namesakes()[place]?.focus({ preventScroll: true });
}
