// Pans, zooms and searches the drawing that the server made.

const SMALLEST_READABLE = 0.75;
let canvas;
let search;
const view = { x: 0, y: 0, scale: 1 };
let shownQuery;
let matches = [];
let matchNumber = -1;

const drawing = () => canvas.querySelector("#drawing");
const show = () => drawing()?.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);

function move(right, down) {
  view.x += right;
  view.y += down;
  show();
}

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = Math.min(2.5, Math.max(0.01, view.scale * factor));
  const change = scale / view.scale;
  Object.assign(view, { x: x - (x - view.x) * change, y: y - (y - view.y) * change, scale });
  show();
}

// Returns whether all of it is in view.
function fit(smallest = 0.01) {
  if (!drawing()) return true;
  const { width, height } = drawing().dataset;
  const fitting = Math.min(1.1, canvas.clientWidth / width, canvas.clientHeight / height);
  view.scale = Math.max(smallest, fitting);
  view.x = Math.max(0, (canvas.clientWidth - width * view.scale) / 2);
  view.y = Math.max(0, (canvas.clientHeight - height * view.scale) / 2);
  show();
  return fitting >= smallest;
}

function centre(node) {
  view.scale = Math.max(view.scale, SMALLEST_READABLE);
  show();
  const box = node.getBoundingClientRect();
  const frame = canvas.getBoundingClientRect();
  move((frame.left + frame.right - box.left - box.right) / 2, (frame.top + frame.bottom - box.top - box.bottom) / 2);
}

function markMatches() {
  const word = search.value.trim().toLowerCase();
  matches = [];
  for (const node of canvas.querySelectorAll(".node")) {
    const isMatch = word !== "" && node.dataset.name.toLowerCase().includes(word);
    node.classList.toggle("match", isMatch);
    if (isMatch) matches[node.dataset.name.toLowerCase() === word ? "unshift" : "push"](node);
  }
  // Here, since an update from the server takes the classes away.
  for (const node of canvas.querySelectorAll(".node")) node.classList.toggle("current", node === matches[matchNumber]);
  canvas.classList.toggle("searching", matches.length > 0);
  const position = Math.min(matchNumber + 1, matches.length);
  const count = matches.length ? `${position} of ${matches.length}` : "Enter searches the whole project";
  document.getElementById("matches").textContent = word && count;
}

function goToMatch(number) {
  matchNumber = number;
  markMatches();
  const node = matches[number];
  if (node && !isInView(node)) centre(node);
}

function isInView(node) {
  const box = node.getBoundingClientRect();
  const frame = canvas.getBoundingClientRect();
  const isInside = box.left >= frame.left && box.right <= frame.right && box.top >= frame.top && box.bottom <= frame.bottom;
  return isInside && view.scale >= SMALLEST_READABLE;
}

function lightEdges(node) {
  for (const edge of canvas.querySelectorAll(".edge.lit")) edge.classList.remove("lit");
  const name = node && CSS.escape(node.dataset.name);
  if (!name) return;
  for (const edge of canvas.querySelectorAll(`[data-from="${name}"], [data-to="${name}"]`)) edge.classList.add("lit");
}

// An update can replace the whole page, as when the project compiles for the first time.
function restore() {
  const present = document.getElementById("canvas");
  if (!present) return;
  if (present !== canvas) {
    [canvas, search, shownQuery] = [present, document.getElementById("search"), undefined];
    listen();
  }
  if (shownQuery !== location.search) {
    shownQuery = location.search;
    const start = canvas.querySelector(".node.focus");
    if (!fit(SMALLEST_READABLE) && start) centre(start);
  }
  show();
  markMatches();
}

function listen() {
  let dragged = 0;
  canvas.addEventListener("pointerdown", () => (dragged = 0));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1) return;
    dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
    // Capturing the pointer also keeps the end of a drag from opening a node.
    if (dragged > 4) canvas.setPointerCapture(event.pointerId);
    move(event.movementX, event.movementY);
  });
  canvas.addEventListener("dragstart", (event) => event.preventDefault());
  canvas.addEventListener("pointerover", ({ target }) => lightEdges(target.closest(".node")));
  canvas.addEventListener("focusin", ({ target }) => {
    const node = target.closest(".node");
    lightEdges(node);
    if (node?.matches(":focus-visible") && !isInView(node)) centre(node);
  });
  const onWheel = (event) => {
    event.preventDefault();
    const frame = canvas.getBoundingClientRect();
    const factor = Math.exp(-Math.max(-25, Math.min(25, event.deltaY)) / 120);
    if (event.ctrlKey || event.metaKey) zoom(factor, event.clientX - frame.left, event.clientY - frame.top);
    else move(-event.deltaX, -event.deltaY);
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
  search.addEventListener("input", () => goToMatch(0));
  search.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: matches.length - 1 }[event.key];
    if (step !== undefined && matches.length) goToMatch((matchNumber + step) % matches.length);
    if (event.key !== "Enter" || !search.value.trim()) return;
    const everywhere = `/lineage?${new URLSearchParams({ find: search.value })}`;
    location.assign((matches[matchNumber] ?? matches[0])?.getAttribute("href") ?? everywhere);
  });
}

const commands = {
  ArrowLeft: () => move(80, 0),
  ArrowRight: () => move(-80, 0),
  ArrowUp: () => move(0, 80),
  ArrowDown: () => move(0, -80),
  "+": () => zoom(1.25),
  "=": () => zoom(1.25),
  "-": () => zoom(0.8),
  0: () => fit(),
};
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  if (!canvas || !commands[event.key]) return;
  event.preventDefault();
  commands[event.key]();
});
document.addEventListener("click", ({ target }) => commands[target.closest("[data-command]")?.dataset.command]?.());
document.addEventListener("updated", restore);
restore();
