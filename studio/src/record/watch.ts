/** The controls of a recording that some other loop is making. */

import { button, h, section, setText } from "../ui/dom";
import { count } from "../ui/numbers";
import type { Link } from "./link";
import { recordingsSection } from "./parts";
import type { WatchState } from "./state";

const STATUS = { recording: "Recording", finished: "Finished", interrupted: "Stopped without closing" };

export function mountWatch(link: Link<WatchState>): void {
  const status = h("span");
  const clock = h("output", { className: "mono record-clock", ariaLabel: "Simulated time", ariaLive: "off" });
  const counts = h("span", "grow muted ellipsis");
  const path = h("span", "path");
  const play = button("Play the recording", () => link.replay("replay", { path: link.state.recordings.at(-1) }), {
    icon: "play",
    kind: "primary",
  });
  link.onState((state) => {
    const { environments, drawn, time } = state;
    const recording = state.status === "recording";
    setText(status, recording && time === null ? "Waiting for the first frame" : STATUS[state.status]);
    status.className = recording ? "record-light running" : "mono";
    setText(clock, time === null ? "" : `${time.toFixed(2)} s`);
    const parts = [count(state.frames, "frame"), count(state.episodes, "episode")];
    if (environments > 1) parts.push(`${drawn < environments ? `${drawn} of ` : ""}${environments} environments`);
    setText(counts, time === null ? "" : parts.join(" · "));
    setText(path, state.path);
    play.hidden = !state.recordings.length;
  });
  const hint =
    "This is the latest frame that the loop has recorded. When its recorder closes, the whole can be played.";
  link.shell.dock.append(h("div", "row grow", status, clock, counts, play));
  link.shell.panel.append(
    h("div", "record-panel", recordingsSection(link), section("Watching", path, h("span", "muted", hint))),
  );
}
