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

export function select(label, choices, value, onchange) {
  const menu = element('select', {ariaLabel: label, onchange: () => onchange(menu.value)});
  setChoices(menu, choices, value);
  return menu;
}

// Choices are [text, value]. A chosen value that is not among them, as from a link, is added.
export function setChoices(menu, choices, chosen) {
  const all = choices.some(([, value]) => `${value}` === chosen) ?
      choices : [...choices, [chosen, chosen]];
  fill(menu, ...all.map(([text, value]) => element('option', {value}, text)));
  if (menu.value !== chosen) menu.value = chosen;
}

// A stream's name as its sender spelt it, with printable escapes undone. Lines break after dots.
export function streamName(name) {
  const unescape = token => token.replace(/%(?!7F)[2-7][0-9A-F]/g, decodeURIComponent);
  return name.split(/(?<=\.)/).flatMap(token => [unescape(token), element('wbr')]);
}

// Leaves equal content alone, so that a refresh takes away no selection, focus or click.
export function fill(parent, ...children) {
  const fresh = element('div', {}, ...children).childNodes;
  const same = fresh.length === parent.childNodes.length &&
      [...fresh].every((node, i) => node.isEqualNode(parent.childNodes[i]));
  if (!same) parent.replaceChildren(...fresh);
}
