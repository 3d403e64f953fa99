"use strict";
// Everything from the run goes in through textContent, so none of it can become markup.
const PAGE = 50;
const MAX_PRINTED = 1000;
const MAX_HOSTS = 4;
const byId = (id) => document.getElementById(id);
const filter = byId("filter");
const FIELDS = ["q", "verdict", "suite"];

const { rows, texts } = JSON.parse(byId("job-data").textContent);
const jobs = rows.map(([verdict, id, figures, shared]) => {
  const [suite, hosts, remark, params, details] = shared.map((number) => texts[number]);
  return { verdict, id, figures, suite, hosts, remark, params, details };
});
let matching = jobs;
let first = 0;

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

function toggleDetails(row, job) {
  if (row.nextSibling?.className === "details") return row.nextSibling.remove();
  const below = document.createElement("tr");
  below.className = "details";
  const cell = add(below, "td");
  cell.colSpan = 5;
  add(cell, "pre", [job.params, job.details].filter(Boolean).join("\n") || job.remark);
  row.after(below);
}

function show(from, count) {
  const body = byId("job-table").tBodies[0];
  const page = matching.slice(from, from + count);
  body.replaceChildren();
  for (const job of page) {
    const row = add(body, "tr");
    const hosts = job.hosts.split(" ");
    add(add(row, "td"), "span", job.verdict, `badge ${job.verdict}`);
    add(add(row, "td"), "code", job.id);
    add(row, "td", hosts.length > MAX_HOSTS ? `${hosts.length} hosts` : job.hosts);
    add(row, "td", job.figures);
    add(row, "td", job.remark);
    row.tabIndex = 0;
    row.onclick = () => getSelection().isCollapsed && toggleDetails(row, job);
    row.onkeydown = (event) => event.key === "Enter" && toggleDetails(row, job);
  }
  byId("count").textContent = page.length
    ? `${from + 1} to ${from + page.length} of ${matching.length}`
    : "No job matches.";
  byId("previous").disabled = from === 0;
  byId("next").disabled = from + count >= matching.length;
  byId("previous").hidden = byId("next").hidden = matching.length <= PAGE;
}

function applyFilter() {
  const [words, verdict, suite] = FIELDS.map((name) => filter.elements[name].value);
  const wanted = words.toLowerCase().split(/\s+/).filter(Boolean);
  const holds = (job, word) => {
    job.searched ??= `${job.id} ${job.hosts} ${job.remark}`.toLowerCase();
    return job.searched.includes(word);
  };
  matching = jobs.filter(
    (job) =>
      (!verdict || job.verdict === verdict) &&
      (!suite || job.suite === suite) &&
      wanted.every((word) => holds(job, word)),
  );
  show((first = 0), PAGE);
}

// The filter is kept in the address, so that a link can carry it: report.html#verdict=fail&q=gpu3
function readAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  for (const name of FIELDS) filter.elements[name].value = asked.get(name) ?? "";
  applyFilter();
}

for (const field of ["verdict", "suite"]) {
  const counts = new Map();
  for (const job of jobs) counts.set(job[field], (counts.get(job[field]) ?? 0) + 1);
  for (const [name, count] of counts) {
    add(filter.elements[field], "option", `${name} (${count})`).value = name;
  }
}
filter.onsubmit = (event) => event.preventDefault();
filter.oninput = () => {
  applyFilter();
  const chosen = [...new FormData(filter)].filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
};
byId("previous").onclick = () => show((first -= PAGE), PAGE);
byId("next").onclick = () => show((first += PAGE), PAGE);
onhashchange = readAddress;
onbeforeprint = () => {
  for (const folded of document.querySelectorAll("#failures details, #warnings details")) folded.open = true;
  show(0, MAX_PRINTED);
};
onafterprint = () => show(first, PAGE);
readAddress();
