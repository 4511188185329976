// The list of streams and their members. Whatever a peer has named goes in as text.

const RATE_SPAN_MS = 5000; // Counters are up to a second old, so a shorter one would jump.
const MOST_STREAMS = 200;
const MOST_MEMBERS = 50;

function make(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

export class StreamList {
  #sections = new Map();
  #readings = new Map();

  constructor(container, choose) {
    this.container = container;
    this.choose = choose;
  }

  // Sections stay from one call to the next, so that a click or the focus is never lost.
  show(streams, chosen) {
    const readings = new Map();
    const sections = new Map();
    for (const stream of streams.slice(0, MOST_STREAMS)) {
      const section = this.#sections.get(stream.name) ?? this.#section(stream.name);
      const [, about, table, details] = section.children;
      const { description } = stream;
      section.className = stream.name === chosen ? "chosen" : "";
      about.textContent = description
        ? `${description.dtype}[${description.shape}] ${description.format}`
        : "no publisher yet";
      table.replaceChildren(
        make("tr", ...["", "Hz", "Gb/s", "lag", "lost"].map((name) => make("th", name))),
        ...[...stream.publishers.slice(0, MOST_MEMBERS), ...stream.subscribers.slice(0, MOST_MEMBERS)].map(
          (member) => this.#row(stream, member, readings),
        ),
      );
      const attributes = Object.entries(description?.attributes ?? {});
      details.hidden = attributes.length === 0;
      details.lastChild.replaceChildren(...attributes.map(([name, value]) => make("p", `${name} = ${value}`)));
      sections.set(stream.name, section);
    }
    if ([...sections.keys()].join() !== [...this.#sections.keys()].join()) {
      this.container.replaceChildren(...sections.values());
    }
    this.#sections = sections;
    this.#readings = readings;
    if (streams.length > MOST_STREAMS) return `The first ${MOST_STREAMS} of ${streams.length} streams.`;
    return streams.length === 0 ? "No streams yet." : "";
  }

  #section(name) {
    const button = make("button", name);
    button.onclick = () => this.choose(name);
    return make("section", button, make("p"), make("table"), make("details", make("summary", "attributes"), make("div")));
  }

  #row(stream, member, readings) {
    let key = JSON.stringify([stream.name, member.name, member.host, member.source, member.delivery]);
    while (readings.has(key)) key += "+";
    const now = { at: performance.now(), frames: member.frames, bytes: member.bytes };
    const recent = (old) => now.at - old.at < RATE_SPAN_MS && old.frames <= now.frames;
    const kept = [...(this.#readings.get(key) ?? []).filter(recent), now];
    readings.set(key, kept);
    // From one change of the counters to another, if there were two.
    const changes = kept.filter((one, at) => at > 0 && one.frames !== kept[at - 1].frames);
    const [first, last] = changes.length > 1 ? [changes[0], changes.at(-1)] : [kept[0], now];
    const rate = (name) => (last.at > first.at ? (1000 * (last[name] - first[name])) / (last.at - first.at) : 0);
    const role = member.delivery ?? (member.held_back_by ? `held back by ${member.held_back_by}` : "publisher");
    const figures = [rate("frames").toFixed(0), (rate("bytes") * 8e-9).toFixed(2), member.lag, member.lost ?? ""];
    const row = make("tr", make("td", `${member.name} (${role})`), ...figures.map((figure) => make("td", figure)));
    row.title = `on ${member.host}, by ${member.transports.join(", ") || "nothing yet"}`;
    row.className = member.lost > 0 || member.held_back_by ? "bad" : "";
    return row;
  }
}
