// Builds elements and updates them in place. Text from the journal is untrusted, and only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
// What could hide or reorder the text around it: control characters but tab and newline, and direction marks.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;

export function visible(text) {
  return String(text).replace(INVISIBLE, (character) => {
    const code = character.charCodeAt(0);
    return code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

/** `h("a.name.clip", {href}, ...children)`. The attributes may be left out, and so are empty values. */
export const h = builder((tag) => document.createElement(tag));
export const svg = builder((tag) => document.createElementNS(SVG, tag));

function builder(create) {
  return (selector, ...rest) => {
    const [tag, ...classes] = selector.split(".");
    const element = create(tag);
    if (classes.length) element.setAttribute("class", classes.join(" "));
    const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
    for (const [name, value] of Object.entries(attributes)) {
      if (isGiven(value)) element.setAttribute(name, value);
    }
    element.append(...nodes(rest));
    return element;
  };
}

function isGiven(value) {
  return value !== null && value !== undefined && value !== false;
}

function nodes(children) {
  const given = children.flat(Infinity).filter((child) => isGiven(child) && child !== "");
  return given.map((child) => (child instanceof Node ? child : document.createTextNode(visible(child))));
}

/** Makes `parent` hold `children`. Nodes that stay are not replaced or moved, so focus and selection stay too. */
export function show(parent, ...children) {
  const wanted = keyed(nodes(children));
  const present = keyed([...parent.childNodes]);
  for (const [key, node] of present) {
    if (!wanted.has(key)) node.remove();
  }
  let next = parent.firstChild;
  for (const [key, fresh] of wanted) {
    const node = present.get(key) ?? fresh;
    if (node !== fresh) update(node, fresh);
    if (node === next) next = next.nextSibling;
    else if (node.contains(document.activeElement)) next = node.nextSibling; // The others move around it.
    else parent.insertBefore(node, next);
  }
}

/** A node is known by its `data-key`, or else by its place among those of its kind. */
function keyed(list) {
  const counts = new Map();
  return new Map(
    list.map((node) => {
      const kind = `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;
      counts.set(kind, (counts.get(kind) ?? 0) + 1);
      return [`${counts.get(kind)} ${kind}`, node];
    }),
  );
}

function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType === Node.TEXT_NODE) {
    node.textContent = fresh.textContent;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name); // `open` is the reader's.
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  show(node, ...fresh.childNodes);
}
