/** The side panel's parts about the episode: how it compares, what it holds, and its events. */

import type { Difference } from "../data/types";
import type { Studio } from "../play/studio";
import { facts } from "../ui/controls";
import { fill, h, section } from "../ui/dom";
import { VirtualList } from "../ui/list";
import { clock, count } from "../ui/numbers";
import { watchAll } from "../ui/value";

const EVENT_HEIGHT = 24;
const EVENTS_IN_SIGHT = 12;

export function comparisonSection(studio: Studio): HTMLElement {
  const { comparison, player, take, recording } = studio;
  const body = h("div", "stack");
  const element = section("Comparison", body);
  const line = ({ text, time, where, body }: Difference) => {
    const onclick = () => {
      if (time !== null) player.seek(time);
      if (body) studio.select(body);
    };
    const sentence = text[0].toUpperCase() + text.slice(1);
    return h("button", { className: "difference", onclick }, where && h("span", "bad", `From ${where}`), sentence);
  };
  watchAll([comparison, take], () => {
    element.hidden = !recording.now?.compared || !take.now?.frames;
    const { differences = [], notes = [] } = comparison.now ?? {};
    const state = !take.now?.ghost ? "B has no such episode." : !comparison.now && "Comparing…";
    fill(
      body,
      facts([
        ["A, solid", recording.now?.title],
        ["B, ghost", recording.now?.compared],
      ]),
      state ? h("p", "hint", state) : !differences.length && h("p", "good", "The two are equal."),
      ...differences.map(line),
      ...notes.map((note) => h("p", "hint", note)),
    );
  });
  return element;
}

export function episodeSection({ take, recording }: Studio): HTMLElement {
  const body = h("div");
  const element = section("Recording", body);
  take.watch((now) => {
    element.hidden = !now;
    if (!now || !recording.now) return;
    if (recording.now.layouts) return fill(body, facts(now.metadata.filter(([name]) => name !== "Rejected")));
    const pairs = facts([
      ["Format", recording.now.format],
      ["Stage", now.stage ?? "none"],
      ["Frames", `${now.frames.toLocaleString("en")} at ${Number(now.fps.toFixed(3))} fps`],
      ["Holds", `${count(now.bodies, "body", "bodies")}, ${count(now.joints, "joint")}`],
      ...new Map([...recording.now.metadata, ...now.metadata]),
    ]);
    fill(body, pairs);
  });
  return element;
}

export function eventsSection({ contents, player }: Studio): HTMLElement {
  const list = new VirtualList("Events", EVENT_HEIGHT, (index) => {
    const { time = 0, name = "", data = "" } = contents.now?.events[index] ?? {};
    return h(
      "div",
      { className: "item", title: `${name}\n${data}`.trim(), onclick: () => player.seek(time) },
      h("span", "mono muted", clock(time, 2, player.duration)),
      h("span", "ellipsis name", name),
      h("span", "ellipsis muted place", data),
    );
  });
  const more = h("p", "hint");
  const element = section("Events", list.element, more);
  contents.watch((now) => {
    const [shown, all] = [now?.events.length ?? 0, now?.eventCount ?? 0];
    element.hidden = !shown;
    more.textContent = all > shown ? `The first ${shown.toLocaleString("en")} of ${count(all, "event")}.` : "";
    list.element.style.height = `${Math.min(shown, EVENTS_IN_SIGHT) * EVENT_HEIGHT}px`;
    list.show(shown);
  });
  return element;
}
