// Search the board, and show the view that the address names: #CONTRACT[/KIND/NAME[/SERIES]][?from=TIME&to=TIME].

const MAX_FIELD_MATCHES = 5;
const overview = document.getElementById("overview");
const search = document.getElementById("search");
const statusButtons = document.querySelectorAll("#status-filter button");
const boardRows = [...document.querySelectorAll("#board tbody tr")].map((row) => ({
  row,
  name: row.querySelector(".name").textContent.toLowerCase(),
  fields: row.dataset.fields.split("\n"),
  anchor: row.querySelector(".name a").getAttribute("href"),
  matches: row.querySelector(".name").appendChild(element("span", { className: "matches" })),
}));
const pageTitle = document.title;
let wantedStatus = "";
let openSection = null;
let contractView = null; // a promise of the open section's view
let overviewScroll = 0;

/** Shows the contracts that have the chosen status and the searched text, with links to their fields that have it. */
function filterBoard() {
  const wanted = search.value.trim().toLowerCase();
  for (const { row, name, fields, anchor, matches } of boardRows) {
    const found = wanted ? fields.filter((field) => field.toLowerCase().includes(wanted)) : [];
    const link = (field) => element("a", { href: `${anchor}/${address("field", field)}` }, field);
    matches.replaceChildren(...found.slice(0, MAX_FIELD_MATCHES).map(link));
    row.hidden = !(row.dataset.status.startsWith(wantedStatus) && (name.includes(wanted) || found.length));
  }
  document.getElementById("no-match").hidden = !boardRows.length || boardRows.some(({ row }) => !row.hidden);
}

/** Replaces the view with a contract's section, or with the overview for null. */
function openView(section) {
  if (!openSection) overviewScroll = scrollY;
  contractView?.then((view) => view.close());
  openSection?.classList.remove("open");
  openSection = section;
  section?.classList.add("open");
  overview.hidden = Boolean(section);
  contractView = section && readCards(section).then((cards) => new ContractView(section, cards));
  document.title = section ? `${section.dataset.name} · ${pageTitle}` : pageTitle;
  section?.querySelector("h1").focus({ preventScroll: true });
  scrollTo(0, section ? 0 : overviewScroll);
}

async function followAddress() {
  const [place, query] = location.hash.slice(1).split("?");
  const [anchor, ...path] = place.split("/");
  const section = document.getElementById(anchor)?.closest(".contract") ?? null;
  if (section !== openSection) openView(section);
  const view = await contractView;
  if (view && section === openSection) view.show(path.join("/"), query);
}

/** Warns a reader who has an old copy that its statuses are not today's. */
function warnOfAge() {
  const notice = document.getElementById("age");
  const asOf = Date.parse(notice.dataset.asOf);
  const days = Math.floor((Date.now() - asOf) / DAY);
  notice.hidden = days < 1;
  notice.textContent = `This report shows ${formatDate(asOf)}, which is ${days === 1 ? "a day" : `${days} days`} ago.`;
}

search.oninput = filterBoard;
for (const button of statusButtons) {
  button.onclick = () => {
    wantedStatus = button.value;
    press(statusButtons, wantedStatus);
    filterBoard();
  };
}
history.scrollRestoration = "manual";
addEventListener("hashchange", followAddress);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => contractView?.then((view) => view.redraw()));
document.body.classList.add("scripted");
warnOfAge();
filterBoard();
followAddress();
