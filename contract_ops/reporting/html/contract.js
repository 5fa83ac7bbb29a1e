// One contract's page: its cards, and the period and the search that apply to all of them.

const SECTIONS = ["Rows and metrics", "Fields", "Service levels"];
const MAX_TABS = 8; // more series than this are chosen from a list
const MIN_LOG_RATIO = 30; // of the greatest value to the least, from which a log scale is offered

/** Marks the one button of a group that has this value. */
function press(buttons, value) {
  for (const button of buttons) button.setAttribute("aria-pressed", button.value === value);
}

/** A card on the page. It draws its chart only while it is in view. */
class CardView {
  /** `path` is a card's id, which may be followed by the name of one of its series. */
  constructor(page, path) {
    this.page = page;
    this.id = path.split("/", 2).join("/");
    this.card = page.cards.get(this.id);
    this.isLog = false;
    this.plot = element("div", { className: "plot", role: "img" });
    this.link = element(this.card.section ? "a" : "b", {}, this.card.title);
    this.latest = element("span", { className: "latest" });
    this.choices = element("div", { className: "choices" });
    const heading = element("h3", {}, this.link, element("span", { className: "dim" }, this.card.note), this.latest);
    this.element = element("div", { className: "card" }, heading, this.choices, this.plot, ...this.listEvents());
    if (!this.card.comparison) this.addChoices();
    followTouch(this.plot);
    this.plot.addEventListener("pointerdown", (event) => (this.wasTouched = event.pointerType === "touch"), { capture: true });
    this.select(path);
  }

  addChoices() {
    const { series } = this.card;
    const choose = (event) => {
      this.select(`${this.id}/${event.target.value}`);
      if (this.card.section) this.page.remember(this.path);
    };
    const options = (tag, properties) => series.map(({ name, label }) => element(tag, { value: address(name), ...properties }, label));
    this.tabs = series.length > 1 && series.length <= MAX_TABS ? options("button", { onclick: choose }) : [];
    this.list = series.length > MAX_TABS ? element("select", { onchange: choose, ariaLabel: "Series" }, ...options("option")) : null;
    const toggleLog = () => {
      this.isLog = !this.isLog;
      this.select(this.path);
    };
    this.log = element("button", { className: "log", onclick: toggleLog, title: "Logarithmic scale" }, "Log");
    const only = series.length === 1 ? [element("span", { className: "dim" }, series[0].label)] : [];
    this.choices.append(...only, ...this.tabs, ...(this.list ? [this.list] : []), this.log);
  }

  /** Returns the card's events as a list in words, newest first, if it has any. */
  listEvents() {
    const { events } = this.card;
    if (!events.length) return [];
    const items = [...events].reverse().map(({ kind, start, title, detail }) => {
      const symbol = element("b", { className: kind }, EVENT_SYMBOLS[kind]);
      return element("li", {}, symbol, ` ${formatTime(start)}  ${title}: ${detail}`);
    });
    const summary = element("summary", {}, events.length === 1 ? "1 event" : `${events.length} events`);
    return [element("details", { className: "dim small" }, summary, element("ul", {}, ...items))];
  }

  /** Shows the series that a path names, or else the first that ends outside its expected range, or the first. */
  select(path) {
    const { series, title, note } = this.card;
    const isNamed = ({ name }) => address(name) === path.split("/")[2];
    const endsOutside = ({ values, low, high }) => low && (values.at(-1) < low.at(-1) || values.at(-1) > high.at(-1));
    this.series = series.find(isNamed) ?? series.find(endsOutside) ?? series[0];
    this.plot.ariaLabel = `${title}: ${this.series?.label ?? note}`;
    if (this.series) {
      const name = address(this.series.name);
      const known = this.series.values.filter(Number.isFinite);
      const least = known.reduce((a, b) => Math.min(a, b), Infinity);
      this.path = series.length > 1 ? `${this.id}/${name}` : this.id;
      this.link.href = `#${this.page.section.id}/${this.path}`;
      this.latest.textContent = `latest ${formatValue(this.series.values.at(-1), this.series.suffix)}`;
      this.log.hidden = !(least > 0 && known.some((value) => value > least * MIN_LOG_RATIO));
      this.log.setAttribute("aria-pressed", this.isLog);
      press(this.tabs, name);
      if (this.list) this.list.value = name;
    }
    this.invalidate();
  }

  invalidate() {
    this.isStale = true;
    this.draw();
  }

  async draw() {
    if (!this.isInView || !this.isStale) return;
    await loadChartLibrary();
    await new Promise((resolve) => setTimeout(resolve)); // so that the page responds between two charts
    if (!this.isInView || !this.isStale) return;
    this.isStale = false;
    if (this.card.comparison) return drawComparison(this.plot, this.card.comparison);
    await drawSeries(this.plot, this.series, this.card.events, this.page.period, this.isLog && !this.log.hidden);
    if (this.isListening) return;
    this.isListening = true;
    // plotly.js takes a tap, with the click that the browser makes of it, for a double click.
    this.plot.on("plotly_doubleclick", () => this.wasTouched || this.page.zoom(null));
    this.plot.on("plotly_relayout", (change) => {
      const ends = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
      if (ends.every(Boolean)) this.page.zoom(ends.map(parsePlotTime));
    });
  }

  remove() {
    this.isInView = false;
    window.Plotly?.purge(this.plot);
  }
}

/** Reads a time in UTC, of which plotly.js leaves out the parts that are zero. */
function parsePlotTime(text) {
  const [date, time = ""] = text.split(/[ T]/);
  const [hours = 0, minutes = 0, seconds = 0] = time.split(":").map(Number);
  return Date.parse(date) + ((hours * 60 + minutes) * 60 + seconds) * 1000;
}

/** The charts of the contract that is open. */
class ContractView {
  constructor(section, cards) {
    this.section = section;
    this.cards = cards;
    this.views = new Map(); // by their elements
    this.path = ""; // of the card that the address names
    this.period = this.whole = this.findWholePeriod();
    this.observer = new IntersectionObserver((entries) => this.noteVisibility(entries), { rootMargin: "200px" });
    this.addControls();
    for (const slot of section.querySelectorAll("[data-charts]")) {
      const paths = slot.dataset.charts.split(" ").filter((path) => cards.has(path.split("/", 2).join("/")));
      slot.replaceChildren(...paths.map((path) => this.addCard(path)));
    }
    this.groups = SECTIONS.map((name) => this.addGroup(name));
    this.nothing = element("p", { className: "dim" });
    section.querySelector(".history").replaceChildren(...this.groups, this.nothing);
    this.find("");
  }

  /** Returns the period from the first point to the last point or event, which is at least an hour. */
  findWholePeriod() {
    const cards = [...this.cards.values()];
    const series = cards.flatMap((card) => card.series);
    if (!series.length) return [0, DAY];
    const ends = [...series.map(({ times }) => times.at(-1)), ...cards.map(({ events }) => events.at(-1)?.start ?? -Infinity)];
    const start = series.reduce((least, { times }) => Math.min(least, times[0]), Infinity);
    const end = ends.reduce((a, b) => Math.max(a, b));
    return start < end ? [start, end] : [start - DAY / 48, end + DAY / 48];
  }

  addControls() {
    const controls = this.section.querySelector(".controls");
    controls.replaceChildren(document.getElementById("controls").content.cloneNode(true));
    controls.hidden = !this.cards.size;
    this.search = controls.querySelector(".find");
    this.search.oninput = () => this.find(this.search.value);
    this.presets = controls.querySelectorAll(".periods button");
    for (const button of this.presets) button.onclick = () => this.zoom(this.periodOf(button));
    this.dates = [...controls.querySelectorAll(".dates input")];
    for (const input of this.dates) {
      input.onchange = () => {
        const [from, to] = this.dates.map(({ value }) => Date.parse(value));
        if (from >= 0 && from <= to) this.zoom([from, to + DAY - 60_000]);
      };
    }
  }

  periodOf(preset) {
    return preset.value ? [this.whole[1] - preset.value * DAY, this.whole[1]] : this.whole;
  }

  addGroup(name) {
    const ids = [...this.cards.keys()].filter((id) => this.cards.get(id).section === name);
    const grid = element("div", { className: "cards" }, ...ids.map((id) => this.addCard(id)));
    return element("div", {}, element("h2", {}, name), grid);
  }

  addCard(path) {
    const view = new CardView(this, path);
    this.views.set(view.element, view);
    this.observer.observe(view.element);
    return view.element;
  }

  noteVisibility(entries) {
    for (const { target, isIntersecting } of entries) {
      const view = this.views.get(target);
      view.isInView = isIntersecting;
      view.draw();
    }
  }

  /** Shows only the cards whose title has this text. */
  find(text) {
    const wanted = text.trim().toLowerCase();
    for (const group of this.groups) {
      const cards = [...group.querySelectorAll(".card")];
      for (const card of cards) card.hidden = !this.views.get(card).card.title.toLowerCase().includes(wanted);
      group.hidden = cards.every((card) => card.hidden);
    }
    this.section.querySelector(".problems")?.toggleAttribute("hidden", Boolean(wanted));
    this.nothing.hidden = this.groups.some((group) => !group.hidden);
    this.nothing.textContent = wanted ? "No field or metric matches." : "No metrics have been recorded yet.";
  }

  /** Shows a period in every chart. Null is the whole history. */
  zoom(period) {
    this.period = period ?? this.whole;
    const isShown = (other) => other.every((time, index) => Math.abs(time - this.period[index]) < 60_000);
    press(this.presets, [...this.presets].findLast((preset) => isShown(this.periodOf(preset)))?.value);
    this.dates.forEach((input, index) => input === document.activeElement || (input.value = formatDate(this.period[index])));
    this.remember(this.path);
    this.redraw();
  }

  redraw() {
    for (const view of this.views.values()) view.invalidate();
  }

  /** Puts a card and the period into the address, so that a reload or a copied link shows the same. */
  remember(path) {
    this.path = path;
    const [from, to] = this.period.map((time) => plotTime(time).slice(0, 16));
    const query = this.period === this.whole ? "" : `?from=${from}&to=${to}`;
    history.replaceState(null, "", `#${this.section.id}${path && "/"}${path}${query}`);
  }

  /** Shows what `remember` put into an address. */
  show(path, query) {
    const period = ["from", "to"].map((name) => parsePlotTime(new URLSearchParams(query).get(name) ?? ""));
    this.path = path;
    this.search.value = "";
    this.find("");
    this.zoom(period[0] < period[1] ? period : this.period);
    const id = path.split("/", 2).join("/");
    const linked = [...this.views.values()].findLast((view) => view.id === id);
    for (const view of this.views.values()) view.element.classList.toggle("linked", view === linked);
    linked?.select(path);
    linked?.element.scrollIntoView();
  }

  close() {
    this.observer.disconnect();
    for (const view of this.views.values()) view.remove();
  }
}
