// Light or dark: ?theme= in the address, else the visitor's last choice, else the system's.
import {byId} from './dom.js';

const system = matchMedia('(prefers-color-scheme: dark)');
const root = document.documentElement;
let chosen = new URLSearchParams(location.search).get('theme') ?? localStorage.getItem('theme');

function apply() {
  root.dataset.theme = chosen ?? (system.matches ? 'dark' : 'light');
  dispatchEvent(new Event('themechange'));
}

export const colour = name => getComputedStyle(root).getPropertyValue(`--${name}`).trim();

export function startTheme() {
  system.onchange = apply;
  byId('theme').onclick = () => {
    chosen = root.dataset.theme === 'dark' ? 'light' : 'dark';
    localStorage.setItem('theme', chosen);
    apply();
  };
  apply();
}
