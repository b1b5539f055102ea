import {byId} from './dom.js';
import {showModels} from './models.js';
import {currentRoute} from './route.js';
import {startStatus} from './status.js';
import {showStream} from './stream.js';
import {showStreams} from './streams.js';
import {startTheme} from './theme.js';

let current = null;

// A view fills the element and works until its signal aborts.
function open() {
  current?.abort();
  current = new AbortController();
  const route = currentRoute();
  const onModels = route.page === 'models';
  byId('nav-models').ariaCurrent = onModels ? 'page' : null;
  byId('nav-streams').ariaCurrent = onModels ? null : 'page';
  document.title = route.name ? `${route.name} · filterd` : 'filterd';
  const show = onModels ? showModels : route.name ? showStream : showStreams;
  show(byId('view'), route, current.signal);
}

startTheme();
startStatus();
addEventListener('hashchange', open);
open();
