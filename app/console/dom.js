// DOM helpers. Elements are built only from nodes and text, so a name or file name can never become markup.

const present = (child) => child !== null && child !== undefined && child !== false;

/** `element("p.hint", {role: "status", onclick}, "text", node)`. The attributes may be left out. */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style")
      Object.assign(node.style, value); // the content security policy forbids the style attribute
    else if (present(value)) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(present));
  return node;
}

/** Like `fill`, but leaves equal content in place, so that it keeps the focus and is not read out again. */
export function update(node, ...children) {
  const fresh = fill(node.cloneNode(), ...children);
  return fresh.isEqualNode(node) ? node : fill(node, [...fresh.childNodes]);
}
