import {showAlarms} from './alarms.js';
import {byId} from './dom.js';
import {showModels} from './models.js';
import {currentRoute} from './route.js';
import {daemon, startStatus} from './status.js';
import {showStream} from './stream.js';
import {showStreams} from './streams.js';
import {startTheme} from './theme.js';

let current = null;

// A view fills the element and works until its signal aborts.
function open() {
  current?.abort();
  current = new AbortController();
  const route = currentRoute();
  const page = ['models', 'alarms'].includes(route.page) ? route.page : 'streams';
  for (const link of document.querySelectorAll('nav a')) {
    link.ariaCurrent = link.id === `nav-${page}` ? 'page' : null;
  }
  document.title = route.name ? `${route.name} · filterd` : 'filterd';
  const show = {models: showModels, alarms: showAlarms}[page] ??
      (route.name ? showStream : showStreams);
  show(byId('view'), route, current.signal);
}

startTheme();
startStatus();
addEventListener('hashchange', open);
daemon.addEventListener('unlock', open);
open();
