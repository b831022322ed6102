/** The tools that float over the viewport: framing, following, trails, overlays, cameras and the ghost. */

import type { Comparison, Verdict } from "../data/types";
import { overlayToggles } from "../debug/overlays";
import type { Studio } from "../play/studio";
import { toggleButton } from "../ui/controls";
import { button, choice, fill, h, iconButton, setIcon, setLabel } from "../ui/dom";
import { report } from "../ui/notices";
import { clock, count } from "../ui/numbers";
import { toggle, Value, watchAll } from "../ui/value";
import type { Viewport } from "../viewport";

/** Trails cover this many chunks on either side of the playhead's, which is all of a short take. */
const TRAIL_REACH = 4;

export function viewTools(studio: Studio, viewport: Viewport): HTMLElement {
  const { selection, shortcuts, mode } = studio;
  const [following, trailing] = [new Value(false), new Value(false)];
  const follow = toggleButton("follow", "Follow the selection", following, "W");
  const trails = toggleButton("trail", "Motion trails", trailing, "T");
  watchAll([following, selection], () => {
    if (!selection.now) following.set(false);
    follow.disabled = !selection.now;
    viewport.follow(following.now ? selection.now : null);
  });
  mode.watch((now) => {
    trails.hidden = now === "live";
  });
  drawTrails(studio, viewport, trailing);

  const frame = () => viewport.frameSelection();
  shortcuts.add("View", "Frame the selection, or everything", { f: frame }, "both");
  shortcuts.add("View", "Follow the selection", { w: () => selection.now && toggle(following) }, "both");
  shortcuts.add("View", "Motion trails", { t: () => toggle(trailing) });
  shortcuts.add("View", "Select nothing", { Escape: () => selection.set(null) }, "both");
  const tools = [iconButton("frame", "Frame the selection", frame, "F"), follow, trails];
  const overlays = [axes(studio, viewport), overlayToggles(studio, viewport)];
  return h("div", "floating tools row", ...tools, ...overlays, cameras(studio, viewport));
}

function axes({ debug, shortcuts }: Studio, viewport: Viewport): HTMLElement {
  const [shown, label] = [debug.shows.frames, "Body frames"];
  const control = toggleButton("axes", label, shown, "A");
  shown.onChange((now) => viewport.showAxes(now));
  shortcuts.add("View", label, { a: () => toggle(shown) }, "both");
  return control;
}

function cameras({ scene, shortcuts }: Studio, viewport: Viewport): HTMLElement {
  const look = (path: string) => viewport.lookThrough(path || null);
  const select = choice([], look);
  select.ariaLabel = "Camera";
  select.title = "Camera (C)";
  scene.watch((now) => {
    const [before, paths] = [select.value, now?.cameras ?? []];
    const names = paths.map((path) => path.slice(path.lastIndexOf("/") + 1));
    const labels = new Set(names).size === names.length ? names : paths;
    const options = paths.map((value, index) => h("option", { value }, labels[index]));
    fill(select, h("option", { value: "" }, "Free camera"), ...options);
    select.hidden = !paths.length;
    select.value = paths.includes(before) ? before : "";
    if (before) look(select.value);
  });
  const next = () => {
    select.selectedIndex = (select.selectedIndex + 1) % select.length;
    look(select.value);
  };
  shortcuts.add("View", "Next camera", { c: next }, "both");
  return select;
}

function drawTrails({ player, selection }: Studio, viewport: Viewport, trailing: Value<boolean>): void {
  let drawn: unknown[] = [];
  watchAll([trailing, selection, player.track, player.moment], async () => {
    const track = trailing.now ? player.track.now : null;
    const [here, last] = [player.moment.now.frame, (track?.times.length ?? 0) - 1].map((at) => track?.chunkOf(at) ?? 0);
    const first = Math.max(0, Math.min(here - TRAIL_REACH, last - 2 * TRAIL_REACH));
    const wanted = [track, track && selection.now, first];
    if (wanted.every((part, index) => part === drawn[index])) return;
    drawn = wanted;
    if (!track) return viewport.setTrail([], null);
    try {
      const chunks = [];
      for (let index = first; index <= Math.min(last, first + 2 * TRAIL_REACH) && drawn === wanted; index++) {
        chunks.push(await track.chunks.load(index));
      }
      if (drawn === wanted) viewport.setTrail(chunks, selection.now ? [selection.now] : null);
    } catch (error) {
      report(error);
    }
  });
}

/** Says how the recordings compare, and leads to where they differ. It is green only if they are equal throughout. */
export function comparisonTools(studio: Studio): HTMLElement {
  const { recording, comparison, take, showsGhost, shortcuts, player } = studio;
  const jump = () => (studio.divergence ? studio.jumpToDivergence() : studio.openNextDifferent());
  const control = button("", jump, { icon: "diverge", kind: "quiet" });
  const ghost = toggleButton("ghost", "Ghost", showsGhost, "H");
  const element = h("div", "floating verdict row", control, ghost);
  shortcuts.add("Comparison", "Jump to the first divergence", { j: jump });
  shortcuts.add("Comparison", "The next episode that differs", { n: () => studio.openNextDifferent() });
  shortcuts.add("Comparison", "Hide or show the ghost", { h: () => toggle(showsGhost) });

  const words = (verdict: Verdict, here: Comparison): string => {
    const time = studio.divergence?.time;
    const equal = verdict.only ? "Equal in what was chosen" : "Equal";
    if (verdict.ok) return verdict.overlap ? `${equal}${verdict.only ? "," : ""} where they overlap` : equal;
    if (!verdict.compared) return "Cannot be compared";
    if (time !== undefined) return `Diverges at ${clock(time, 3, player.duration)} s`;
    const others = verdict.differing.length;
    if (!here.ok || !others) return "Different";
    return `Equal here, but ${count(others, "other differs", "others differ")}`;
  };
  watchAll([recording, comparison, take], () => {
    const [verdict, here] = [recording.now?.verdict, comparison.now];
    element.hidden = !take.now;
    ghost.hidden = !take.now?.ghost;
    setLabel(control, verdict && here ? words(verdict, here) : "Comparing…");
    setIcon(control, verdict?.ok && here ? "check" : "diverge");
    control.className = `button quiet ${!verdict || !here ? "muted" : verdict.ok ? "good" : "bad"}`;
    control.title = [...(verdict?.summary ?? []), verdict?.ok ? "" : "(J)"].join(" ").trim();
  });
  return element;
}
