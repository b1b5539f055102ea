// What a chart draws besides its lines: bands, marks, outliers and a guide line.
import {number} from './format.js';
import {colour} from './theme.js';

const MARK_TONES = {reload: 'good', restart: 'muted', alarm: 'bad', cleared: 'good'};
const LABEL_ROWS = 3;
const LABEL_HEIGHT = 13;
const CROWDED = 40; // pixels between marks

function line(context, x0, y0, x1, y1) {
  context.beginPath();
  context.moveTo(x0, y0);
  context.lineTo(x1, y1);
  context.stroke();
}

// With a rim in the card's colour, so that it can be read over lines.
function write(context, text, x, y) {
  context.save();
  context.setLineDash([]);
  Object.assign(context, {strokeStyle: colour('card'), lineWidth: 3, lineJoin: 'round'});
  context.strokeText(text, x, y);
  context.restore();
  context.fillText(text, x, y);
}

// A span of time of which nothing is known.
function drawGap(context, area, graph, {from, x, label}) {
  const left = Math.max(graph.toDomXCoord(from), area.x);
  const width = Math.min(graph.toDomXCoord(x), area.x + area.w) - left;
  if (width < 0) return;
  context.fillStyle = colour('muted');
  context.globalAlpha = 0.14;
  context.fillRect(left, area.y, width, area.h);
  context.globalAlpha = 1;
  const spare = width - context.measureText(label).width;
  if (spare > 0) write(context, label, left + spare / 2, area.y + area.h / 2);
}

// A run of like marks that are too close to label, as of an alarm that flaps, has one label. It
// tells of the last, which is how things stayed.
function labelled(placed) {
  const runs = [];
  const latest = new Map();
  for (const item of placed) {
    const subject = item.mark.alarm ?? item.mark.kind;
    const run = latest.get(subject);
    if (run && item.x - run.at(-1).x < CROWDED) run.push(item);
    else runs.push(latest.set(subject, [item]).get(subject));
  }
  return runs.flatMap(run => {
    const {x, mark} = run.at(-1);
    if (run.length <= 2) return run;
    const label = mark.alarm ? `${mark.label}, after ${run.length - 1} turns` :
        `${mark.label} ×${run.length}`;
    return {x, mark: {...mark, label}};
  }).sort((a, b) => a.x - b.x);
}

function drawMarks(context, area, graph, marks) {
  const tone = mark => colour(MARK_TONES[mark.kind] ?? 'warn');
  for (const mark of marks.filter(({kind}) => kind === 'gap')) drawGap(context, area, graph, mark);
  const placed = marks.filter(({kind}) => kind !== 'gap')
      .map(mark => ({mark, x: Math.round(graph.toDomXCoord(mark.x)) - 0.5}))
      .sort((a, b) => a.x - b.x);
  placed.forEach(({mark, x}, i) => {
    if (x === placed[i + 1]?.x) return;
    context.strokeStyle = tone(mark);
    line(context, x, area.y, x, area.y + area.h);
  });
  const taken = Array(LABEL_ROWS).fill(-Infinity); // where each row's last label ends
  for (const {mark, x} of labelled(placed)) {
    const width = context.measureText(mark.label).width + 8;
    const left = x + width > area.x + area.w ? x - width : x;
    const row = taken.findIndex(end => end < left);
    if (row < 0) continue;
    taken[row] = left + width;
    context.fillStyle = tone(mark);
    write(context, mark.label, left + 4, area.y + LABEL_HEIGHT * (row + 2) - 2); // below outliers
  }
}

// An outlier beyond the scale is drawn at its edge, with its value where there is room.
function drawOutliers(context, area, graph, outliers) {
  context.strokeStyle = context.fillStyle = colour('bad');
  context.lineWidth = 1.5;
  let taken = -Infinity; // where the last value ends
  for (const [time, value] of outliers) {
    const [x, y] = graph.toDomCoords(time, value);
    const shown = Math.min(Math.max(y, area.y + 5), area.y + area.h - 5);
    context.beginPath();
    context.arc(x, shown, 4, 0, 2 * Math.PI);
    context.stroke();
    const label = `${y < shown ? '↑' : '↓'} ${number(value, 4)}`;
    const left = x - 7 - context.measureText(label).width;
    if ((y >= area.y && y <= area.y + area.h) || left < taken) continue;
    write(context, label, left, shown + 4);
    taken = x;
  }
}

// Plotters for dygraphs.

export function drawFilled(plot) {
  Dygraph.Plotters.errorPlotter(plot);
  Dygraph.Plotters.linePlotter(plot);
}

export function drawOutlined(plot) {
  const {drawingContext: context, plotArea: area, points} = plot;
  const isDense = points.length > area.w; // then the edges would be a solid mass
  context.save();
  Object.assign(context, {strokeStyle: plot.color, lineWidth: 0.8,
                          globalAlpha: isDense ? 0.2 : 0.55});
  context.beginPath();
  for (const edge of ['y_top', 'y_bottom']) {
    let joined = false;
    for (const point of points.filter(({yval}) => yval !== null)) {
      const known = Number.isFinite(point[edge]);
      if (known) context[joined ? 'lineTo' : 'moveTo'](point.canvasx, area.y + area.h * point[edge]);
      joined = known;
    }
  }
  context.stroke();
  context.restore();
  Dygraph.Plotters.linePlotter(plot);
}

export function drawOverlay(context, area, graph, {marks, outliers, guide}) {
  context.save();
  context.font = '11px system-ui, sans-serif';
  context.lineWidth = 1;
  context.setLineDash([4, 3]);
  if (guide) {
    const y = Math.round(graph.toDomYCoord(guide)) + 0.5;
    context.strokeStyle = colour('muted');
    line(context, area.x, y, area.x + area.w, y);
  }
  drawMarks(context, area, graph, marks);
  context.setLineDash([]);
  drawOutliers(context, area, graph, outliers);
  context.restore();
}
