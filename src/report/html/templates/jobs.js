"use strict";
// Everything from the run goes in through textContent, so none of it can become markup.
const PAGE = 50;
const MAX_PRINTED = 1000;
const MAX_HOSTS = 4;
const FIELDS = ["q", "verdict", "suite", "host"];
const VERDICTS = ["fail", "error", "warn", "pass", "skip"];
const byId = (id) => document.getElementById(id);
const filter = byId("filter");
const headings = [...byId("job-table").querySelectorAll("th button")];

const { rows, texts } = JSON.parse(byId("job-data").textContent);
const hostLists = new Map();
const jobs = rows.map(([verdict, test, figures, figure, shared]) => {
  const [idEnd, nameEnd, unit, suite, hosts, remark, params, details] = shared.map((at) => texts[at]);
  if (!hostLists.has(hosts)) hostLists.set(hosts, hosts.split("\n").filter(Boolean));
  const [id, name, hostList] = [test + idEnd, test + nameEnd, hostLists.get(hosts)];
  return { verdict, id, name, figures, figure, unit, suite, hosts, hostList, remark, params, details };
});
let sorted = jobs;
let matching = jobs;
let first = 0;
// The field that the jobs are sorted by, after a minus sign if they fall. They come worst first.
let order = "";

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

// A name has no spaces, so it may break after its punctuation.
function addName(parent, name) {
  for (const piece of name.match(/[^/,@+]*[/,@+]?/g).filter(Boolean)) {
    parent.append(piece);
    add(parent, "wbr");
  }
}

function toggleDetails(row, job) {
  const wasOpen = row.nextSibling?.className === "details";
  row.querySelector("button").ariaExpanded = String(!wasOpen);
  if (wasOpen) return row.nextSibling.remove();
  const below = document.createElement("tr");
  below.className = "details";
  const cell = add(below, "td");
  cell.colSpan = headings.length;
  const lines = [job.params, job.details || job.remark, job.id !== job.name && `id: ${job.id}`];
  add(cell, "pre", lines.filter(Boolean).join("\n"));
  row.after(below);
}

function show(from, count) {
  const body = byId("job-table").tBodies[0];
  const page = matching.slice(from, from + count);
  body.replaceChildren();
  for (const job of page) {
    const row = add(body, "tr");
    const hosts = job.hostList;
    add(add(row, "td"), "span", job.verdict, `badge ${job.verdict}`);
    const opener = add(add(row, "td"), "button");
    opener.ariaExpanded = "false";
    addName(add(opener, "code"), job.name);
    const hostCell = add(row, "td");
    for (const host of hosts.length > MAX_HOSTS ? [`${hosts.length} hosts`] : hosts) {
      add(hostCell, "span", host, "host").after(" ");
    }
    add(row, "td", job.figures);
    add(row, "td", job.remark);
    // A click that ends a selection of text opens nothing. The keyboard's clicks have no `detail`.
    row.addEventListener("click", (event) => {
      if (event.detail === 0 || getSelection().isCollapsed) toggleDetails(row, job);
    });
  }
  byId("count").textContent = page.length
    ? `${from + 1} to ${from + page.length} of ${matching.length}`
    : "No job matches.";
  byId("previous").disabled = from === 0;
  byId("next").disabled = from + count >= matching.length;
  byId("previous").hidden = byId("next").hidden = matching.length <= PAGE;
}

function sortBy(wanted) {
  const field = wanted.replace(/^-/, "");
  const sign = field === wanted ? 1 : -1;
  order = headings.some((heading) => heading.name === field) ? wanted : "";
  const natural = new Intl.Collator("en", { numeric: true }).compare;
  let compare = (a, b) => sign * natural(a[field], b[field]);
  if (field === "verdict") {
    compare = (a, b) => sign * (VERDICTS.indexOf(a.verdict) - VERDICTS.indexOf(b.verdict));
  } else if (field === "figure") {
    // Rates and times stay apart, and jobs without a figure come last.
    compare = (a, b) =>
      (a.figure === null) - (b.figure === null) || natural(a.unit, b.unit) || sign * (a.figure - b.figure);
  }
  sorted = order ? [...jobs].sort(compare) : jobs;
  for (const heading of headings) {
    const direction = order && sign < 0 ? "descending" : "ascending";
    heading.parentNode.ariaSort = heading.name === (order ? field : "verdict") ? direction : null;
  }
}

function applyFilter() {
  const [words, verdict, suite, host] = FIELDS.map((name) => filter.elements[name].value);
  const wanted = words.toLowerCase().split(/\s+/).filter(Boolean);
  const holds = (job, word) => {
    job.searched ??= `${job.id} ${job.name} ${job.remark}`.toLowerCase();
    return job.searched.includes(word) || job.hosts.toLowerCase().includes(word);
  };
  matching = sorted.filter(
    (job) =>
      (!verdict || job.verdict === verdict) &&
      (!suite || job.suite === suite) &&
      (!host || job.hostList.includes(host)) &&
      wanted.every((word) => holds(job, word)),
  );
  show((first = 0), PAGE);
}

function addChoice(field, name, count) {
  add(filter.elements[field], "option", `${name} (${count})`).value = name;
}

// The filter and the order are kept in the address, so that a link can carry them:
// report.html#verdict=fail&q=gpu3&sort=-figure
function readAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  for (const name of FIELDS) {
    const [control, value] = [filter.elements[name], asked.get(name) ?? ""];
    // A link that asks for what no job has must show no job, and not all of them.
    if (control.options && ![...control.options].some((own) => own.value === value)) {
      addChoice(name, value, 0);
    }
    control.value = value;
  }
  sortBy(asked.get("sort") ?? "");
  applyFilter();
  if ([...FIELDS, "sort"].some((name) => asked.get(name))) {
    byId("jobs").scrollIntoView();
    byId("jobs").focus({ preventScroll: true });
  }
}

function applyAndWriteAddress() {
  applyFilter();
  const chosen = [...new FormData(filter), ["sort", order]].filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
}

function turnPage(step, pressed, other) {
  show((first += step), PAGE);
  if (pressed.disabled) other.focus();
}

for (const field of ["verdict", "suite", "host"]) {
  const counts = new Map();
  for (const job of jobs) {
    for (const name of field === "host" ? job.hostList : [job[field]]) {
      counts.set(name, (counts.get(name) ?? 0) + 1);
    }
  }
  const names = [...counts.keys()];
  if (field === "host") names.sort(new Intl.Collator("en", { numeric: true }).compare);
  for (const name of names) addChoice(field, name, counts.get(name));
}
for (const heading of headings) {
  heading.addEventListener("click", () => {
    sortBy((heading.parentNode.ariaSort === "ascending" ? "-" : "") + heading.name);
    applyAndWriteAddress();
  });
}
filter.addEventListener("submit", (event) => event.preventDefault());
filter.addEventListener("input", applyAndWriteAddress);
byId("previous").addEventListener("click", () => turnPage(-PAGE, byId("previous"), byId("next")));
byId("next").addEventListener("click", () => turnPage(PAGE, byId("next"), byId("previous")));
addEventListener("hashchange", readAddress);
// A link to the address that the page already has changes nothing, and must still lead to the jobs.
addEventListener("click", (event) => event.target.hash === location.hash && readAddress());

let foldedBeforePrinting = [];
addEventListener("beforeprint", () => {
  foldedBeforePrinting = [...document.querySelectorAll("details:not([open])")];
  for (const folded of foldedBeforePrinting) folded.open = true;
  show(0, MAX_PRINTED);
});
addEventListener("afterprint", () => {
  for (const folded of foldedBeforePrinting) folded.open = false;
  show(first, PAGE);
});
byId("jobs").tabIndex = -1;
byId("job-browser").hidden = false;
readAddress();
