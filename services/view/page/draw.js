// Draws a tile of levels, as services/view/preview.hpp gives it.

const INK = "#9aa7b4";
const CURVES = ["#58b2ff", "#ffb86b", "#6fdc8c", "#ff7eb6", "#be95ff", "#f1e05a", "#3ddbd9", "#ffffff"];
// Evenly spaced colours of each map. Those of viridis and inferno are in the public domain.
const MAPS = {
  grey: ["000000", "ffffff"],
  viridis: ["440154", "472d7b", "3b528b", "2c728e", "21918c", "28ae80", "5ec962", "addc30", "fde725"],
  inferno: ["000004", "210c4a", "57106e", "8a226a", "bc3754", "e45a31", "f98e09", "f9cb35", "fcffa4"],
};

function colourTable(name) {
  const stops = MAPS[name].map((hex) => hex.match(/../g).map((part) => parseInt(part, 16)));
  return Array.from({ length: 256 }, (_, level) => {
    const place = (level / 255) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    return stops[below].map((part, at) => part + (stops[below + 1][at] - part) * (place - below));
  });
}

export const brief = (number) => (Math.abs(number) < 1e6 ? `${Number(number.toPrecision(5))}` : number.toExponential(3));

// A detector's masked pixels hold their type's largest value, and must not set an image's scale.
const MASKS = { u16: 65535, u32: 2 ** 32 };

export function rangeOf({ head, levels }) {
  if (head.tile.channels === 3 && head.tile.type === "u8") return [0, 255];
  const image = head.mode === "image";
  const step = image ? Math.ceil(levels.length / 20000) | 1 : 1;
  const mask = image ? MASKS[head.description.split(/\W/)[0]] : undefined;
  const some = [];
  for (let at = 0; at < levels.length; at += step) {
    if (Number.isFinite(levels[at]) && levels[at] !== mask) some.push(levels[at]);
  }
  const sorted = Float32Array.from(some).sort();
  const trim = image ? Math.floor(sorted.length / 1000) : 0;
  const [low = 0, high = 1] = [sorted[trim], sorted.at(-1 - trim)];
  return high > low ? [low, high] : [low, low + Math.max(1, Math.abs(low) / 1000)];
}

// Gives a function from a level to its share of the range.
function scaleOf({ low, high, log }) {
  const share = (level) => (level - low) / (high - low);
  return log ? (level) => Math.log10(1 + 999 * Math.max(share(level), 0)) / 3 : share;
}

// Where on the canvas the tile's region goes.
export function boxOf(canvas, { head }) {
  if (head.mode !== "image") return { x: 70, y: 12, width: canvas.width - 90, height: canvas.height - 44 };
  const [, , width, height] = head.tile.region;
  const zoom = Math.min(canvas.width / width, canvas.height / height);
  const thin = Math.max(width / height, height / width) > 8; // Stretched, or it would be a line.
  const size = thin ? canvas : { width: width * zoom, height: height * zoom };
  const [x, y] = [(canvas.width - size.width) / 2, (canvas.height - size.height) / 2];
  return { x, y, width: size.width, height: size.height };
}

// What a place along a curve stands for: a sample's number, or a share of the sample rate.
export function positionOf({ head }, at) {
  if (head.mode !== "spectrum") return String(Math.floor(at));
  const share = at / head.tile.whole[0];
  return `${(head.complex ? share - 0.5 : share / 2).toFixed(4)} fs`;
}

function drawImage(context, box, { head, levels }, look) {
  const { width, height, channels, region } = head.tile;
  const pixels = new ImageData(width, height);
  const scale = scaleOf(look);
  const table = colourTable(look.colours);
  for (let at = 0; at < width * height; at++) {
    const mapped = channels === 1 && table[Math.round(255 * Math.min(Math.max(scale(levels[at]) || 0, 0), 1))];
    for (let part = 0; part < 3; part++) {
      pixels.data[4 * at + part] = mapped ? mapped[part] : 255 * scale(levels[3 * at + part]);
    }
    pixels.data[4 * at + 3] = 255;
  }
  const tile = new OffscreenCanvas(width, height);
  tile.getContext("2d").putImageData(pixels, 0, 0);
  context.imageSmoothingEnabled = width < region[2] && box.width < 2 * width;
  context.drawImage(tile, box.x, box.y, box.width, box.height);
  const [across, down] = [box.width / width, box.height / height];
  if (channels > 1 || across < 48 || down < 20) return;
  context.textAlign = "center";
  levels.forEach((level, at) => {
    context.fillStyle = scale(level) > 0.6 ? "#000" : "#fff";
    context.fillText(brief(level), box.x + ((at % width) + 0.5) * across, box.y + (Math.floor(at / width) + 0.5) * down, across - 6);
  });
}

function drawCurves(context, box, preview, look) {
  const { width, height, region } = preview.head.tile;
  const share = scaleOf({ ...look, log: false });
  const unit = preview.head.mode === "spectrum" ? " dB" : "";
  context.fillStyle = INK;
  context.strokeStyle = "#2a323c";
  for (let tick = 0; tick <= 1; tick += 0.25) {
    const [x, y] = [box.x + tick * box.width, box.y + (1 - tick) * box.height];
    context.strokeRect(box.x, y, box.width, 0);
    context.textAlign = "right";
    context.fillText(Number((look.low + tick * (look.high - look.low)).toPrecision(3)) + unit, box.x - 6, y);
    context.textAlign = tick === 1 ? "right" : "center";
    context.fillText(positionOf(preview, region[0] + tick * region[2]), x, box.y + box.height + 18);
  }
  for (let curve = 0; curve < height; curve++) {
    context.beginPath();
    for (let at = 0; at < 2 * width; at++) {
      const level = share(preview.levels[2 * width * curve + at]);
      const x = box.x + (((at >> 1) + 0.5) / width) * box.width;
      context.lineTo(x, box.y + (1 - Math.min(Math.max(level, 0), 1)) * box.height);
    }
    context.strokeStyle = CURVES[curve];
    context.stroke();
  }
}

export function drawPreview(canvas, preview, look) {
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, canvas.width, canvas.height);
  context.font = "12px system-ui, sans-serif";
  context.textBaseline = "middle";
  if (preview) (preview.head.mode === "image" ? drawImage : drawCurves)(context, boxOf(canvas, preview), preview, look);
}

// Counts are on a log scale. Levels beyond the range count at its ends.
export function drawHistogram(canvas, preview, look) {
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, canvas.width, canvas.height);
  if (!preview) return;
  const sample = preview.sample.filter(Number.isFinite).sort();
  const image = preview.head.mode === "image";
  const [low, high] = image ? [look.low, look.high] : [sample[0] ?? 0, sample.at(-1) ?? 1];
  const counts = new Array(canvas.width / 4).fill(0);
  for (const level of sample) {
    const bin = Math.floor(((level - low) / (high - low) || 0) * counts.length);
    counts[Math.min(Math.max(bin, 0), counts.length - 1)]++;
  }
  const top = Math.log1p(Math.max(...counts));
  const floor = canvas.height - 16;
  context.fillStyle = CURVES[0];
  counts.forEach((count, bin) => context.fillRect(4 * bin, floor, 3, (-floor * Math.log1p(count)) / top));
  context.fillStyle = INK;
  context.textAlign = "left";
  context.fillText(brief(low), 2, canvas.height - 3);
  context.textAlign = "right";
  context.fillText(brief(high), canvas.width - 2, canvas.height - 3);
}
