/** The Stage Recorder's window. */

import { button, choice, field, fill, h, setText } from "../ui/dom";
import { Form, nameOf, onChange, type SceneLink, slowButton } from "./parts";
import type { SceneState, TakeState } from "./state";
import { targetList } from "./targets";

export function takeButtonLook(state: SceneState, label: string) {
  return state.take.progress
    ? { label: "Stop take", busy: "Saving…", active: true, command: "take.stop" }
    : { label, busy: "Starting…", active: false, command: "take.start" };
}

export function takePanel(link: SceneLink): HTMLElement {
  const form = new Form(link, "take");
  const pair = (tick: HTMLElement, ...controls: HTMLElement[]) =>
    h("div", "field", tick, h("span", "row", ...controls));
  const options = h(
    "fieldset",
    "stack",
    targetList(link, "take"),
    h("hr"),
    field("Take name", form.text("take_name", "Take name")),
    field("Folder", form.text("folder", "Folder of takes")),
    field(
      "Record to",
      form.choice("record_to", [
        ["FILE", "File"],
        ["NEW_LAYER", "New layer"],
      ]),
    ),
    pair(
      form.tick("use_frame_range", "Range", "Keep only these frames"),
      form.number("start_frame", "First frame", "use_frame_range"),
      form.number("end_frame", "Last frame", "use_frame_range"),
    ),
    pair(
      form.tick("use_preroll", "Pre-roll", "Let the simulation run until this frame before any is kept"),
      form.number("preroll_frame", "Frame after the pre-roll", "use_preroll"),
    ),
    pair(
      form.tick("live_mode", "Live mode", "Follow the wall clock, and not the timeline"),
      form.number("max_fps", "Max FPS", "live_mode", 1),
      h("span", "muted mono", "max fps"),
    ),
    form.tick("increment_name", "Multi-take", "Number the takes. Otherwise each replaces the one before"),
    form.tick("apply_root_anim", "Bake root motion", "Bake the motion of each skeleton into its root joints"),
  );
  link.onState((state) => {
    options.disabled = state.take.progress !== null;
  });
  const record = slowButton(link, (state) => takeButtonLook(state, "Record take"));
  return h("div", "stack", record, progress(link), layers(link), h("hr"), options);
}

function progress(link: SceneLink): HTMLElement {
  const text = h("output", { className: "grow mono ellipsis", ariaLabel: "Progress", ariaLive: "off" });
  const bar = h("progress", { max: 1, value: 0, ariaHidden: "true" });
  const show = ({ take }: SceneState) => {
    setText(text, take.progress ? described(take.progress, unit.value === "time") : "Not recording");
    text.classList.toggle("muted", !take.progress);
    const { frame, first, last } = take.progress ?? { frame: 0, first: 0, last: null };
    bar.hidden = last === null;
    if (last !== null) bar.value = (frame - first + 1) / (last - first + 1);
  };
  const units = [
    ["frames", "Frames"],
    ["time", "Time"],
  ] as const;
  const unit = choice(units, () => show(link.state));
  unit.ariaLabel = "Show progress in";
  link.onState(show);
  return h("div", "stack", h("div", "row", text, unit), bar);
}

function described({ frame, first, last, fps }: NonNullable<TakeState["progress"]>, inTime: boolean): string {
  const amount = (frames: number) => (inTime ? `${(frames / fps).toFixed(2)} s` : String(frames));
  if (frame < first - 1) return `Pre-roll ${amount(Math.max(frame, 0))} / ${amount(first)}`;
  return `${inTime ? "" : "Frame "}${amount(Math.max(frame, first))}${last === null ? "" : ` / ${amount(last)}`}`;
}

function layers(link: SceneLink): HTMLElement {
  const note = h("div", "record-note stack");
  onChange(
    link,
    (state) => state.take.layers,
    (paths) => {
      note.hidden = !paths.length;
      const text = `The stage now plays ${paths.map(nameOf).join(", ")} in place of the simulation. Reset and play to see it.`;
      fill(
        note,
        h("span", "", text),
        button("Remove layer", () => link.send("take.remove_layers")),
      );
    },
  );
  return note;
}
