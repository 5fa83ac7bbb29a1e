// Unpack what the page embeds, and put numbers and times into words. Times are in milliseconds, and shown in UTC.

const DAY = 86_400_000;

/** Returns the bytes that `packing.compress` turned into text. */
async function decompress(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** Returns the columns that `packing.ColumnPacker` packed. */
async function unpackColumns({ lengths, numbers }) {
  const byByte = await decompress(numbers);
  const count = byByte.length / 8;
  const bytes = new Uint8Array(byByte.length);
  for (let byte = 0; byte < 8; byte++) {
    for (let index = 0; index < count; index++) bytes[index * 8 + byte] = byByte[byte * count + index];
  }
  const all = new Float64Array(bytes.buffer);
  let end = 0;
  return lengths.map((length) => all.subarray(end, (end += length)));
}

// By a series' unit: the factor by which its values are shown, and what follows them.
const UNITS = { share: [100, "%"], percent: [1, "%"], seconds: [1 / 3600, " h"] };

/** Returns a contract's cards by id, with each series' numbers in place and in the unit that is shown. */
async function readCards(section) {
  const packed = JSON.parse(section.querySelector("script").textContent);
  const columns = await unpackColumns(packed);
  const read = (index, factor) => (index === undefined ? null : Array.from(columns[index], (value) => value * factor));
  for (const card of Object.values(packed.cards)) {
    card.events = card.events
      .map((event) => ({ ...event, start: event.start * 1000, end: event.end === null ? Infinity : event.end * 1000 }))
      .sort((a, b) => a.start - b.start);
    card.series = card.series.map((series) => {
      const [factor, suffix] = UNITS[series.unit] ?? [1, ""];
      return {
        ...series,
        suffix,
        times: read(series.times, 1000),
        values: read(series.values, factor),
        low: read(series.low, factor),
        high: read(series.high, factor),
        failed: read(series.failed, 1),
        limits: (series.limits ?? []).map((limit) => limit * factor),
      };
    });
  }
  return new Map(Object.entries(packed.cards));
}

let chartLibrary;

/** Unpacks and runs plotly.js, once. The board opens sooner without it. */
function loadChartLibrary() {
  chartLibrary ??= decompress(document.getElementById("chart-library").textContent).then((bytes) => {
    document.head.append(element("script", {}, new TextDecoder().decode(bytes)));
  });
  return chartLibrary;
}

/** Returns a new element. A child that is a string becomes text, and never markup. */
function element(tag, properties, ...children) {
  const created = Object.assign(document.createElement(tag), properties);
  created.append(...children);
  return created;
}

/** Returns names as part of an address, exactly as `cards.address` does. */
function address(...names) {
  const escape = (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`;
  const encode = (name) => encodeURIComponent(name.toWellFormed?.() ?? name).replace(/[!'()*]/g, escape);
  return names.map((name) => encode(name).replaceAll("%40", "@").replaceAll("%3A", ":")).join("/");
}

const WHOLE = new Intl.NumberFormat("en");
const PRECISE = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

function formatValue(value, suffix = "") {
  if (Number.isNaN(value)) return "no value";
  const size = Math.abs(value);
  if (suffix === " h" && size > 0 && size < 1) return `${ROUGH.format(value * 60)} min`;
  if (size >= 1e18 || (size > 0 && size < 1e-6)) return value.toPrecision(4) + suffix;
  const format = Number.isInteger(value) ? WHOLE : suffix && size < 99 ? ROUGH : PRECISE;
  return format.format(value) + suffix;
}

function formatDate(time) {
  return new Date(time).toISOString().slice(0, 10);
}

/** Returns a time to the minute, or only its date at midnight. */
function formatTime(time) {
  return time % DAY ? new Date(time).toISOString().slice(0, 16).replace("T", " ") : formatDate(time);
}
