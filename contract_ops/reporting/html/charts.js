// Draw one chart with plotly.js: a series over time with its events, or two distributions side by side.

const EVENT_SYMBOLS = { incident: "▼", change: "◆", dismissal: "✕", finding: "●" };
const EVENT_COLOURS = { incident: "fail", change: "pass", dismissal: "dim" };
const MAX_HOVER_CHARACTERS = 38; // in a line, which must fit a phone
const MAX_HOVER_EVENTS = 3;
const MAX_POINTS_WITH_DOTS = 45;
const PLOT_OPTIONS = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** Returns text, cut to a length, in which plotly.js finds no markup. */
function plainText(text, length = MAX_HOVER_CHARACTERS) {
  const shown = text.length > length ? `${text.slice(0, length - 1)}…` : text;
  return shown.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** Returns a time as text without a zone. plotly.js would show a number in the reader's own zone. */
function plotTime(time) {
  return new Date(time).toISOString().slice(0, -1);
}

function baseLayout() {
  const axis = { gridcolor: colour("line"), linecolor: colour("line"), zeroline: false, fixedrange: true };
  return {
    margin: { l: 48, r: 8, t: 16, b: 36 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", size: 11, color: colour("dim") },
    hoverlabel: { bgcolor: colour("raised"), bordercolor: colour("usual"), align: "left", font: { color: colour("ink"), size: 12 } },
    hovermode: "x",
    hoverdistance: -1,
    showlegend: false,
    dragmode: false,
    xaxis: { ...axis, showgrid: false, showline: true },
    yaxis: { ...axis, automargin: true, nticks: 5 },
  };
}

/** Returns the index of the last time that is not after `time`, or 0. */
function indexAt(times, time) {
  return Math.max(times.findLastIndex((other) => other <= time), 0);
}

/** Returns, for each point, the events that cover it or begin before the next. */
function listEventsByPoint(times, events) {
  const byPoint = times.map(() => []);
  for (const event of events) {
    if (event.end < times[0]) continue;
    for (let index = indexAt(times, event.start), last = indexAt(times, event.end); index <= last; index++) {
      byPoint[index].push(event);
    }
  }
  return byPoint;
}

function describePoint(series, index, events) {
  const format = (value) => formatValue(value, series.suffix);
  const lines = [formatTime(series.times[index]), `<b>${format(series.values[index])}</b>`];
  if (series.failed?.[index]) lines[1] += series.band ? " (drifted)" : " (failed)";
  if (series.low && !Number.isNaN(series.low[index])) {
    lines.push(`${series.band ?? "expected"} ${format(series.low[index])} to ${format(series.high[index])}`);
  }
  if (series.limits.length) lines.push(`limit ${series.limits.map(format).join(" and ")}`);
  for (const event of events.slice(-MAX_HOVER_EVENTS)) {
    lines.push(`${EVENT_SYMBOLS[event.kind]} ${plainText(event.title)}`, `   ${plainText(event.detail)}`);
  }
  return lines.join("<br>");
}

/** Returns the expected range as one filled shape for each run of points that have one. */
function bandTrace({ times, low, high }, floor) {
  const x = [];
  const y = [];
  for (let start = 0, end = 0; start < times.length; start = ++end) {
    while (end < times.length && !Number.isNaN(low[end])) end++;
    const run = Array.from({ length: end - start }, (_, offset) => start + offset);
    if (!run.length) continue;
    const back = [...run].reverse();
    for (const index of [...run, ...back]) x.push(plotTime(times[index]));
    for (const index of run) y.push(high[index]);
    for (const index of back) y.push(Math.max(low[index], floor));
    x.push(null);
    y.push(null);
  }
  return { x, y, mode: "lines", line: { width: 0 }, fill: "toself", fillcolor: colour("band"), hoverinfo: "skip" };
}

/** Returns the least and the greatest of what a series shows at these points, with a margin. */
function valueRange(series, indexes, isLog) {
  const columns = [series.values, series.low, series.high].filter(Boolean);
  let shown = [...columns.flatMap((column) => indexes.map((index) => column[index])), ...series.limits];
  shown = (isLog ? shown.map(Math.log10) : shown).filter(Number.isFinite);
  if (!shown.length) return [0, 1];
  const least = shown.reduce((a, b) => Math.min(a, b));
  const greatest = shown.reduce((a, b) => Math.max(a, b));
  if (least === greatest && !isLog) return least ? [least - Math.abs(least), least + Math.abs(least)] : [-0.08, 1];
  const margin = (greatest - least) * 0.08 || 1;
  return [least - margin, greatest + margin];
}

/** Returns the shapes and the symbols that mark the incidents, change points and dismissals in a period. */
function markEvents(events, [from, to]) {
  const marked = events.filter((event) => EVENT_COLOURS[event.kind] && event.start <= to && event.end >= from);
  const shapes = [];
  const annotations = [];
  for (const { kind, start, end } of marked) {
    const x = plotTime(Math.max(start, from));
    const color = colour(EVENT_COLOURS[kind]);
    const upright = { x0: x, x1: x, yref: "paper", y0: 0, y1: 1, layer: "below" };
    const span = { type: "rect", x1: plotTime(Math.min(end, to)), fillcolor: colour("incident-band"), line: { width: 0 } };
    shapes.push({ ...upright, ...(kind === "incident" ? span : { type: "line", line: { color, width: 1.5, dash: "dot" } }) });
    const font = { color, size: 11 };
    annotations.push({ x, y: 1, yref: "paper", xanchor: "center", yanchor: "bottom", borderpad: 0, text: EVENT_SYMBOLS[kind], font, showarrow: false });
  }
  return { shapes, annotations };
}

function limitLine(limit) {
  const line = { color: colour("dim"), width: 1.5, dash: "dash" };
  return { type: "line", xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit, line, layer: "below" };
}

/** Draws a series in a period. With a mouse, dragging across it zooms. */
function drawSeries(plot, series, events, period, isLog) {
  const { times, values } = series;
  const margin = (period[1] - period[0]) * 0.015;
  const [from, to] = [period[0] - margin, period[1] + margin];
  const inView = [...times.keys()].filter((index) => times[index] >= from && times[index] <= to);
  const eventsByPoint = listEventsByPoint(times, events);
  const isFlagged = (index) => series.failed?.[index] || eventsByPoint[index].some(({ kind }) => kind === "finding");
  const isAlone = (index) => !Number.isFinite(values[index - 1]) && !Number.isFinite(values[index + 1]);
  const range = valueRange(series, inView, isLog);
  const dots = (indexes, name, size) => ({
    x: indexes.map((index) => plotTime(times[index])),
    y: indexes.map((index) => values[index]),
    mode: "markers",
    marker: { color: colour(name), size },
    hoverinfo: "skip",
  });
  const traces = [
    ...(series.low ? [bandTrace(series, isLog ? 10 ** range[0] : -Infinity)] : []),
    {
      x: times.map(plotTime),
      y: values,
      text: times.map((_, index) => describePoint(series, index, eventsByPoint[index])),
      hoverinfo: "text",
      mode: "lines",
      line: { color: colour("link"), width: 1.6 },
    },
    dots(inView.length <= MAX_POINTS_WITH_DOTS ? inView : inView.filter(isAlone), "link", 4),
    dots(inView.filter(isFlagged), "fail", 7),
  ];
  const layout = { ...baseLayout(), ...markEvents(events, [from, to]) };
  layout.shapes.push(...series.limits.map(limitLine));
  if (!inView.length) {
    layout.annotations.push({ xref: "paper", yref: "paper", x: 0.5, y: 0.5, text: "No values in this period", showarrow: false });
  }
  const hasMouse = !matchMedia("(pointer: coarse)").matches;
  layout.dragmode = hasMouse && "zoom";
  Object.assign(layout.xaxis, { type: "date", range: [plotTime(from), plotTime(to)], fixedrange: !hasMouse, tickangle: 0 });
  Object.assign(layout.xaxis, { showspikes: true, spikemode: "across", spikethickness: -1, spikedash: "solid", spikecolor: colour("usual") });
  Object.assign(layout.yaxis, { type: isLog ? "log" : "linear", range, ticksuffix: series.suffix });
  if (isLog) layout.yaxis.dtick = 1;
  return Plotly.react(plot, traces, layout, PLOT_OPTIONS);
}

/** Draws the share of rows in each bin, usually and now. A bin is a label, or the lower edge of a range of numbers. */
function drawComparison(plot, { bins, usual, current }) {
  const isNumeric = typeof bins[0] === "number";
  const labels = bins.map((bin) => (isNumeric ? ROUGH.format(bin) : bin));
  const share = (value) => formatValue(100 * value, "%");
  const text = labels.map(
    (label, index) => `${isNumeric ? "from " : ""}${plainText(label)}<br><b>now ${share(current[index])}</b><br>usually ${share(usual[index])}`,
  );
  const bars = (name, shares, fill) => ({ type: "bar", name, y: shares.map((value) => 100 * value), marker: { color: colour(fill) } });
  const traces = [
    { ...bars("usually", usual, "usual"), hoverinfo: "skip" },
    { ...bars("now", current, "fail"), text, textposition: "none", hoverinfo: "text" },
  ];
  const ticks = [...labels.keys()].filter((index) => labels.length <= 8 || index % 4 === 0);
  const layout = { ...baseLayout(), showlegend: true, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" } };
  Object.assign(layout.xaxis, { tickvals: ticks, ticktext: ticks.map((index) => plainText(labels[index], 14)), automargin: true });
  layout.yaxis.ticksuffix = "%";
  return Plotly.react(plot, traces, layout, PLOT_OPTIONS);
}

/** Shows the values under a finger that touches a chart or slides along it. The page still scrolls up and down. */
function followTouch(plot) {
  const show = (event) => {
    const area = plot.querySelector(".nsewdrag")?.getBoundingClientRect();
    if (!area) return;
    const xpx = Math.min(Math.max(event.touches[0].clientX - area.left, 1), area.width - 1);
    Plotly.Fx.hover(plot, { xpx, ypx: area.height / 2 });
  };
  for (const type of ["touchstart", "touchmove"]) plot.addEventListener(type, show, { passive: true, capture: true });
}
