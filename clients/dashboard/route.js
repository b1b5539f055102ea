// The address holds all that a view shows, so that any view can be shared.

export const streamLink = name => `#/stream/${encodeURIComponent(name)}`;
export const modelLink = model => `#/?${new URLSearchParams({model})}`;

export function currentRoute() {
  const [, page = '', name = '', query = ''] =
      location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)$/) ?? [];
  const options = new URLSearchParams(query);
  try {
    return {page, name: decodeURIComponent(name), options};
  } catch {
    return {page, name, options}; // typed by hand, with a bare %
  }
}

// Records options in the address without reopening the view. Empty ones are left out.
export function setOptions(options) {
  const query = new URLSearchParams(Object.entries(options).filter(([, value]) => value));
  const path = location.hash.split('?')[0] || '#/';
  history.replaceState(null, '', `${query}` ? `${path}?${query}` : path);
}
