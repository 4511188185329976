// Asks the server for the chosen stream's frames, and follows the controls.
import { boxOf, brief, drawHistogram, drawPreview, positionOf, rangeOf } from "./draw.js";
import { StreamList } from "./streams.js";

const ARRAYS = { u8: Uint8Array, u16: Uint16Array, f32: Float32Array };
const FRAME_MS = 66;

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const page = crypto.getRandomValues(new Uint32Array(2)).join("-");
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
const list = new StreamList(ui.streams, choose);

let stream = null;
let paused = false;
let region = null; // In the frame's pixels or samples. Null is all of it.
let pointer = null; // The same.
let preview = null;
let asked = ""; // What `preview` is the answer to.

async function get(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  ui.login.hidden = response.status !== 401;
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function choose(name) {
  stream = name;
  region = pointer = preview = null;
  ui.title.textContent = name;
  ui.frame.textContent = ui.trouble.textContent = "";
  ui.pixel.textContent = "Scroll to zoom, and drag to move.";
  history.replaceState(null, "", `#${new URLSearchParams({ stream: name })}`);
  setPaused(false);
  draw();
}

function setPaused(wanted) {
  paused = wanted;
  ui.pause.textContent = paused ? "Resume" : "Pause";
  ui.pause.setAttribute("aria-pressed", paused);
}

function draw() {
  const [low, high] = preview ? rangeOf(preview) : [0, 1];
  [ui.low.placeholder, ui.high.placeholder] = [brief(low), brief(high)];
  const look = {
    low: ui.low.value === "" ? low : ui.low.valueAsNumber,
    high: ui.high.value === "" ? high : ui.high.valueAsNumber,
    log: ui.log.checked,
    colours: ui.colours.value,
  };
  drawPreview(ui.picture, preview, look);
  drawHistogram(ui.histogram, preview, look);
}

function tellPointer(head) {
  if (head.mode === "image" && head.pixel) {
    ui.pixel.textContent = `x ${head.pixel[0]}, y ${head.pixel[1]}: ${head.pixel[2]}`;
  } else if (pointer && preview && head.mode !== "image") {
    const { width, height, region: shown } = preview.head.tile;
    const column = Math.min(Math.max(Math.floor(((pointer[0] - shown[0]) / shown[2]) * width), 0), width - 1);
    const highest = Array.from({ length: height }, (_, curve) => preview.levels[2 * (curve * width + column) + 1]);
    ui.pixel.textContent = `at ${positionOf(preview, Math.floor(pointer[0]))}: ${highest.map(brief).join(", ")}`;
  }
}

async function fetchFrame() {
  const [x, y, width, height] = region?.map(Math.round) ?? [0, 0, "", ""];
  const size = { columns: ui.stage.clientWidth, rows: ui.stage.clientHeight };
  const query = new URLSearchParams({ stream, page, mode: ui.mode.value, x, y, width, height, ...size });
  const wish = query.toString();
  if (paused) query.set("paused", 1);
  if (preview && wish === asked) query.set("has", preview.head.number);
  if (pointer) ["px", "py"].forEach((name, axis) => query.set(name, Math.floor(pointer[axis])));
  const bytes = await (await get(`api/frame?${query}`)).arrayBuffer();
  if (query.get("stream") !== stream) return;
  if (bytes.byteLength === 0) throw new Error("Waiting for a frame.");
  const start = 4 + new DataView(bytes).getUint32(0, true);
  const head = JSON.parse(new TextDecoder().decode(bytes.slice(4, start)));
  const time = new Date(head.time_ms).toISOString();
  ui.frame.textContent = `Frame ${head.index} of source ${head.source}, at ${time}: ${head.description}`;
  ui.trouble.textContent = head.ending || head.trouble;
  if (head.tile || head.trouble) {
    preview = head.tile && {
      head,
      sample: new Float32Array(bytes, start, head.tile.sample),
      levels: new ARRAYS[head.tile.type](bytes, start + 4 * head.tile.sample),
    };
    asked = wish;
    Object.assign(ui.picture, { width: size.columns, height: size.rows });
    draw();
  }
  tellPointer(head);
}

async function followFrames() {
  for (;;) {
    const rest = sleep(document.hidden ? 1000 : FRAME_MS);
    if (stream) await fetchFrame().catch((error) => (ui.trouble.textContent = error.message));
    await rest;
  }
}

async function followStreams() {
  for (;;) {
    try {
      const { streams, named } = await (await get("api/streams")).json();
      // To look is to subscribe, which starts a publisher that waits. So only the user chooses a stream.
      const first = streams.find((one) => named.includes(one.name));
      if (!stream && first) choose(first.name);
      ui.notice.textContent = list.show(streams, stream);
    } catch (error) {
      ui.notice.textContent = error.message;
    }
    await sleep(document.hidden ? 5000 : 250);
  }
}

// The pointer's place as shares of the drawn region.
function sharesOf(event) {
  const box = boxOf(ui.picture, preview);
  return [(event.offsetX - box.x) / box.width, (event.offsetY - box.y) / box.height];
}

function moveTo(corner, size) {
  const { whole } = preview.head.tile;
  const fitted = size.map((length, axis) => Math.min(Math.max(length, 4), whole[axis]));
  region = [...corner.map((start, axis) => Math.min(Math.max(start, 0), whole[axis] - fitted[axis])), ...fitted];
}

ui.picture.onwheel = (event) => {
  if (!preview) return;
  event.preventDefault();
  const now = region ?? preview.head.tile.region;
  const shares = sharesOf(event);
  const factor = Math.exp(Math.min(Math.max(event.deltaY, -200), 200) / 300);
  const size = [now[2] * factor, now[3] * factor];
  moveTo(size.map((length, axis) => now[axis] + shares[axis] * (now[axis + 2] - length)), size);
};

ui.picture.onpointermove = (event) => {
  if (!preview) return;
  const shown = preview.head.tile.region;
  const box = boxOf(ui.picture, preview);
  if (event.buttons && region) {
    const moved = [event.movementX / box.width, event.movementY / box.height];
    moveTo(moved.map((share, axis) => region[axis] - share * region[axis + 2]), region.slice(2));
  }
  const shares = sharesOf(event);
  const inside = shares.every((share) => share >= 0 && share < 1);
  pointer = inside ? shares.map((share, axis) => shown[axis] + share * shown[axis + 2]) : null;
};

ui.whole.onclick = ui.picture.ondblclick = ui.mode.onchange = () => (region = null);
ui.pause.onclick = () => setPaused(!paused);
ui.colours.onchange = ui.log.onchange = ui.low.oninput = ui.high.oninput = draw;
ui.login.onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", ui.token.value.trim());
};

const linked = new URLSearchParams(location.hash.slice(1)).get("stream");
if (linked) choose(linked);
followStreams();
followFrames();
