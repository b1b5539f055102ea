// Building pages. Strings only ever become text nodes, so no name can turn into markup.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(child => child !== null && child !== undefined));
  return node;
}

export const byId = id => document.getElementById(id);
export const span = (className, text) => element('span', {className}, text);
export const badge = (tone, text) => span(`badge ${tone}`, text);
export const button = (text, onclick) => element('button', {type: 'button', onclick}, text);

// Leaves equal content alone, so that a refresh takes away no selection, focus or click.
export function fill(parent, ...children) {
  const fresh = element('div', {}, ...children).childNodes;
  const same = fresh.length === parent.childNodes.length &&
      [...fresh].every((node, i) => node.isEqualNode(parent.childNodes[i]));
  if (!same) parent.replaceChildren(...fresh);
}
