// Shows the state. Names only ever become text nodes.

export const $ = (id) => document.getElementById(id);

const STATUSES = { new: "", open: "unfinished", finished: "done", skipped: "skipped", check: "check again" };
const ICONS = { accept: "M-4 0-1 3 4-3", reject: "M-3-3 3 3M3-3-3 3" };
const MOST_CHIPS = 12;

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS($("canvas").namespaceURI, tag), attributes, children);

// An element that is replaced between a press and its release would lose the click.
const drawn = new Map();
function redraw(id, data, make) {
  const text = JSON.stringify(data);
  if (drawn.get(id) !== text) $(id).replaceChildren(...make());
  drawn.set(id, text);
}

export function draw(state) {
  if (!state.overview) return;
  drawControls(state);
  drawCanvas(state);
  drawClasses(state);
  drawPhotos(state);
}

function drawControls(state) {
  const { overview, photo } = state, isLocked = !photo || !overview.classes.length || overview.saving;
  const enabled = {
    undo: photo?.can_undo, redo: photo?.can_redo, delete: state.selected, skip: true, finish: true,
  };
  for (const [id, isOn] of Object.entries(enabled)) $(id).disabled = isLocked || !isOn;
  const pressed = { old: state.showsOld, hide: state.hidden };
  for (const [id, isOn] of Object.entries(pressed)) $(id).ariaPressed = isOn;
  for (const button of $("tools").querySelectorAll("button")) button.ariaPressed = button.dataset.tool === state.tool;
  $("size").disabled = state.tool === "click";
  $("old").hidden = !overview.known.length;
  const starts = !overview.classes.length && $("welcome").hidden;
  $("welcome").hidden = overview.classes.length > 0;
  if (starts) $("welcome").elements.name.focus();
  $("another").hidden = !overview.classes.length;
  $("end").hidden = !state.ended;
  $("offer").hidden = !photo?.proposals.length || state.hidden;
  $("save").disabled = !overview.can_save || overview.saving;
  $("save").textContent = overview.saving ? "Learning from all photos…" : "Save the model";
  $("saved").textContent = overview.saved ?? "Your labels are saved as you go.";
  $("hint").textContent = hint(state);
  $("canvas").classList.toggle("waiting", state.pending > 0 && !photo?.ready);
}

function hint({ overview, photo, label, tool, selected }) {
  const name = overview.classes[label]?.name, own = photo?.objects.find(({ id }) => id === selected);
  if (overview.saving) return "The model is learning from all finished photos. That may take a minute.";
  if (!photo || !name) return "";
  if (photo.problem) return photo.problem;
  if (!photo.ready) return "Preparing this photo…";
  if (tool === "eraser") return "Drag to erase from any object.";
  if (tool === "brush") return own ? "Drag to paint onto the selected object. Esc starts a new one." : `Drag to paint ${name}.`;
  if (own) return `${own.cycles ? "Click it again for another outline. " : ""}Shift-click adds a part, right-click removes one. Press Done when every ${name} is marked.`;
  if (photo.status === "check") return "A class was added since this photo was done. Mark it here too, then press Done.";
  if (photo.proposals.length) return "Click a dashed proposal to accept it, right-click to reject it. Click on what was missed.";
  if (photo.status === "finished") return "This photo is done. After a change, press Done again.";
  if (photo.objects.length) return `Click on any other ${name}, and press Done when all are marked.`;
  const wait = photo.proposing && overview.finished ? " Proposals are on their way…" : " If there is none, press Done.";
  return `Click on each ${name}, or drag a box around it.${wait}`;
}

function drawCanvas({ overview, photo, selected, hidden, old, showsOld, label, tool }) {
  const colour = (item) => overview.classes[item.label]?.colour ?? "#fff";
  const { objects = [], proposals = [] } = photo ?? {}, own = objects.find(({ id }) => id === selected);
  const shape = (item) => svg("path", {
    d: item.path, "data-id": item.id, "--colour": colour(item), class: item === own ? "selected" : "",
  });
  const chip = (item, kind, x) => svg("g", { class: `chip ${kind}`, "data-id": item.id, transform: `translate(${x} ${item.box[1] < photo.height / 25 ? 12 : -10})` },
    svg("title", {}, kind), svg("circle", { r: 9 }), svg("path", { d: ICONS[kind] }));
  const chips = (item) => svg("g", { "data-at": item.top },
    chip(item, "accept", -11), chip(item, "reject", 11));
  const point = ([x, y, inside]) => svg("g", { class: `point ${inside ? "" : "outside"}`, "data-at": [x, y] }, svg("circle", { r: 4 }));
  const before = showsOld && old?.key === photo?.key ? old?.shapes ?? [] : [];

  $("layers").style.display = hidden ? "none" : "";
  $("gesture").style.setProperty("--colour", tool === "eraser" ? "#fff" : colour(own ?? { label }));
  redraw("objects", [objects, selected, overview.classes.length], () => objects.map(shape));
  redraw("proposals", [proposals, overview.classes.length], () => proposals.map(shape));
  redraw("marks", [proposals, own], () => [...proposals.slice(0, MOST_CHIPS).map(chips), ...(own?.points ?? []).map(point)]);
  redraw("before", before, () => [
    ...before.map((one) => svg("path", { d: one.path, "--colour": one.colour })),
    ...before.map((one) => svg("g", { "data-at": one.middle }, svg("text", {}, one.name))),
  ]);
}

function drawClasses({ overview, label }) {
  const { classes, known, taken } = overview;
  const entry = ({ name, colour, photos, range }, index) => {
    const [low, high] = (range ?? []).map(Math.round);
    const quality = range ? `likely IoU ${low} to ${high}` : "too few to judge";
    return html("li", {}, html("button", { "data-label": index, "aria-pressed": index === label, title: name },
      html("span", { class: "swatch", "--colour": colour }), html("span", { class: "name" }, name),
      html("kbd", {}, index < 9 && `${index + 1}`),
      html("span", { class: "note" }, `${counted(photos, "photo")}, ${quality}`),
      range && html("span", { class: "range", "--low": `${Math.min(low, high - 2)}%`, "--high": `${high}%` })));
  };
  redraw("classes", [classes, label], () => classes.map(entry));
  redraw("known", known, () => known.filter((name) => name !== "background").map((name) => html("option", { value: name })));
  const basis = `Scored against your labels, on photos that a trial fit left out.${
    overview.stand_in ? " The trial is a quick stand-in for the model that is saved." : ""}`;
  const work = overview.learning ? "Learning… " : overview.estimating ? "Estimating… " : "";
  $("estimate").textContent = overview.problem ?? work + (classes.some(({ range }) => range) ? basis : "");
  $("cost").hidden = !taken;
  $("taken").textContent = taken?.map(([name, share]) => `${share}% of ${name}`).join(", ") || "Under 1% of each";
}

function drawPhotos({ overview, photo, found }) {
  const listed = overview.photos.some(({ key }) => key === photo?.key);
  const photos = (found ?? [...overview.photos, ...(photo && !listed ? [photo] : [])].reverse())
    .map(({ key, name, status }) => ({ key, name, status }));
  $("count").textContent = `${overview.finished} of ${overview.total.toLocaleString("en")} done`;
  redraw("photos", [photos, photo?.key], () => photos.map(({ key, name, status }) =>
    html("li", {}, html("button", { "data-photo": key, "aria-pressed": key === photo?.key, title: name },
      html("span", { class: `dot ${status}` }), html("span", { class: "name" }, name),
      html("span", { class: "note" }, STATUSES[status])))));
}
