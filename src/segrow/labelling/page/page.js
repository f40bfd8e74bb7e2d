// Sends what the user does to the server, which holds all the labels, and shows its answers.

import { $, draw } from "./draw.js";
import { Stage } from "./stage.js";

const GONE = "The server has stopped. Your labels are saved: run the same command again, and open the address that it prints.";
const MESSAGE_MILLISECONDS = 6000;

const state = {
  overview: null, photo: null, old: null, found: null, label: 0, tool: "click", selected: null,
  hidden: false, showsOld: false, ended: false, pending: 0,
};
const stage = new Stage($("canvas"), {
  tool: () => state.tool,
  brushSize: () => $("size").valueAsNumber,
  click,
  box: (corners) => act({ kind: "box", corners, label: state.label }),
  stroke: (path, width, erase) => act(() => ({ kind: "stroke", path, width, erase, label: state.label, id: state.selected })),
});

function update(changes = {}) {
  Object.assign(state, changes);
  draw(state);
  stage.pin();
}

let messageTimer;
function say(text) {
  Object.assign($("message"), { textContent: text, hidden: !text });
  clearTimeout(messageTimer);
  if (text && text !== GONE) messageTimer = setTimeout(say, MESSAGE_MILLISECONDS + 30 * text.length, "");
}

async function request(path, body) {
  const sent = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, sent).catch(() => null);
  if (!response || response.status === 403) throw new Error(GONE);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Changes go one at a time and in order, however fast they are made.
let queue = Promise.resolve();
function inTurn(work) {
  update({ pending: state.pending + 1 });
  queue = queue.then(work).catch((error) => say(error.message)).then(() => update({ pending: state.pending - 1 }));
  return queue;
}

function refresh(photo, selected = state.selected) {
  if (photo.key !== state.photo?.key) return;
  if (photo.version < state.photo.version) photo = state.photo;
  update({ photo, selected: photo.objects.some(({ id }) => id === selected) ? selected : null });
}

// An action is for the photo that was on the screen. A function is asked for it when its turn comes.
function act(action, then) {
  const key = state.photo?.key;
  if (!key || !state.overview?.classes.length) return null;
  return inTurn(async () => {
    if (key !== state.photo?.key) return;
    const given = typeof action === "function" ? action() : action;
    const photo = await request(`photos/${key}`, { action: given });
    const selects = photo.changed.length === 1 && !given.erase && !["accept", "undo", "redo"].includes(given.kind);
    say("");
    refresh(photo, selects ? photo.changed[0] : state.selected);
    await then?.();
  });
}

function click(at, target, { removes, adds }) {
  const id = target.closest("[data-id]")?.dataset.id, chip = target.closest(".chip");
  const [own, proposed] = ["objects", "proposals"].map((kind) => state.photo?.[kind].find((item) => item.id === id));
  if (chip || (proposed && !(adds && state.selected))) {
    return act({ kind: removes || chip?.classList.contains("reject") ? "reject" : "accept", ids: [id] });
  }
  if (!at) return update({ selected: null });
  if (removes) return own && act({ kind: "correct", id, at, inside: false });
  if (own?.label === state.label && !adds) {
    return id === state.selected ? act({ kind: "cycle", id }) : update({ selected: id });
  }
  return act(() => (adds && state.selected
    ? { kind: "correct", id: state.selected, at, inside: true }
    : { kind: "click", at, label: state.label }));
}

async function show(photo) {
  const picture = $("picture");
  if (photo) {
    // Outlines must never lie over the photo before.
    const source = URL.createObjectURL(await (await fetch(`photos/${photo.key}/picture`)).blob());
    URL.revokeObjectURL(picture.getAttribute("href"));
    for (const [name, value] of Object.entries({ href: source, width: photo.width, height: photo.height })) {
      picture.setAttribute(name, value);
    }
    stage.fit(photo.width, photo.height);
  }
  picture.style.display = photo ? "" : "none";
  history.replaceState(null, "", `#${photo?.key ?? ""}`);
  update({ photo, selected: null, hidden: false, ended: !photo });
  if (photo) refresh(await request(`photos/${photo.key}`));
  fetchOld();
}

async function fetchOld() {
  const key = state.photo?.key;
  if (!state.showsOld || !key || state.old?.key === key) return;
  const shapes = await request(`photos/${key}/old`).catch((error) => say(error.message));
  if (shapes && key === state.photo?.key) update({ old: { key, shapes } });
}

const open = async (key) => show(await request(`photos/${encodeURIComponent(key)}/open`, {}));
const openNext = async () => show(await request(state.photo ? `next?after=${state.photo.key}` : "next", {}));

function step(change) {
  return inTurn(async () => {
    const { photos } = await request("overview"), at = photos.findIndex(({ key }) => key === state.photo?.key);
    const other = photos[(at < 0 ? photos.length : at) + change];
    if (other || change > 0) await (other ? open(other.key) : openNext());
  });
}

function nameClass(name, label = null) {
  return inTurn(async () => {
    const chosen = await request("classes", { name, label });
    update({ overview: await request("overview"), label: chosen, selected: null });
  });
}

function chooseClass(label) {
  if (label < state.overview?.classes.length) update({ label, selected: null });
}

const decideAll = (kind) => act({ kind, ids: state.photo.proposals.map(({ id }) => id) });
const buttons = {
  undo: () => act({ kind: "undo" }),
  redo: () => act({ kind: "redo" }),
  delete: () => act({ kind: "reject", ids: [state.selected] }),
  accept: () => decideAll("accept"),
  reject: () => decideAll("reject"),
  finish: () => act({ kind: "finish" }, openNext),
  skip: () => act({ kind: "skip" }, openNext),
  back: () => step(-1),
  forward: () => step(1),
  fit: () => stage.fit(),
  hide: () => update({ hidden: !state.hidden }),
  old: () => (update({ showsOld: !state.showsOld }), fetchOld()),
  keys: () => $("help").showModal(),
  save: () => queue.then(() => request("save", {})).catch((error) => say(error.message)),
};
const keys = {
  escape: () => (stage.cancel(), update({ selected: null })),
  " ": () => stage.holdSpace(true),
  "+": () => stage.zoomBy(1.5),
  "=": () => stage.zoomBy(1.5),
  "-": () => stage.zoomBy(1 / 1.5),
  "[": () => $("size").stepDown(),
  "]": () => $("size").stepUp(),
};

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button || button.form) return;
  if (event.detail) button.blur(); // Enter is for Done, unless the keyboard chose the button.
  const { tool, label, photo } = button.dataset;
  if (tool) update({ tool });
  else if (photo) inTurn(() => open(photo));
  else if (label && event.detail === 2) {
    const name = prompt("Rename the class", state.overview.classes[label].name);
    if (name) nameClass(name, Number(label));
  } else if (label) chooseClass(Number(label));
  else buttons[button.id]();
});

document.addEventListener("keydown", (event) => {
  let key = event.key.toLowerCase();
  const isOwn = event.target.matches("input:not([type=range])") || (event.target.matches("button") && ["enter", " "].includes(key));
  if (key === "escape") event.target.blur();
  if (isOwn || $("help").open) return;
  if ((event.ctrlKey || event.metaKey) && !event.altKey && !["z", "y"].includes(key)) return;
  if (key === "z" && event.shiftKey) key = "y";
  const button = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key.split(" ").includes(key));
  // A held key must not finish one photo after another as background.
  if (button?.offsetParent && (!event.repeat || ["z", "y"].includes(key))) button.click();
  else if (/^[1-9]$/.test(key)) chooseClass(key - 1);
  else if (Object.hasOwn(keys, key)) keys[key]();
  else return;
  event.preventDefault();
});
document.addEventListener("keyup", (event) => event.key === " " && stage.holdSpace(false));
window.addEventListener("blur", () => stage.holdSpace(false));

for (const form of [$("welcome"), $("another")]) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    nameClass(form.elements.name.value);
    form.reset();
    document.activeElement.blur();
  });
}

$("find").addEventListener("input", async ({ target }) => {
  const text = target.value;
  const found = text ? await request(`photos?name=${encodeURIComponent(text)}`).catch(() => []) : null;
  if (text === target.value) update({ found });
});

// The server answers when anything changes: a refit, a prepared photo, or work in another tab.
async function follow() {
  for (;;) {
    try {
      const overview = await request(`overview?after=${state.overview?.version ?? -1}`);
      if ($("message").textContent === GONE) say("");
      if (!(overview.version < state.overview?.version)) update({ overview });
      if (state.photo?.version < overview.version) refresh(await request(`photos/${state.photo.key}`));
    } catch (error) {
      say(error.message);
      await new Promise((resume) => setTimeout(resume, 2000));
    }
  }
}

follow();
inTurn(() => (location.hash.length > 1 ? open(location.hash.slice(1)).catch(openNext) : openNext()));
