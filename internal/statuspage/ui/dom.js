// The only ways in which data gets into the page. Strings become text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// setText leaves equal text alone, so that a selection outlasts a refresh.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// setProblem hides the node when there is nothing to say.
export function setProblem(node, text) {
  setText(node, text);
  node.hidden = !text;
}
