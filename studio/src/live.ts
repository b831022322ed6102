/** The page's side of a live source: the recorder's places in it, and the switch between live and playback. */

import type { Studio } from "./play/studio";
import { mountRecorder } from "./record";
import type { Mode, Shell } from "./shell";
import { button, h, setPressed } from "./ui/dom";
import { report } from "./ui/notices";
import { Value, watchAll } from "./ui/value";
import type { Viewport } from "./viewport";

export function mountLive(studio: Studio, viewport: Viewport, details: HTMLElement, timeline: HTMLElement): void {
  const { layout, mode, recording, selection } = studio;
  const [toolbar, dock, panel] = [h("div", "row"), h("div", "transport row"), h("div", "scroll")];

  const reloadRecording = async (episode?: number) => {
    const latest = await studio.list();
    if (latest && episode !== undefined) await studio.open(String(episode < 0 ? latest.episodes + episode : episode));
  };
  const setMode = (wanted: Mode) => {
    if (wanted === mode.now) return;
    if (wanted === "live") studio.goLive();
    else reloadRecording(-1).catch(report);
  };

  const modes = [button("Live", () => setMode("live")), button("Playback", () => setMode("playback"))];
  const recordsInSight = new Value(true);
  const tabs = [button("Record", () => recordsInSight.set(true)), button("Details", () => recordsInSight.set(false))];
  watchAll([mode, recording], () => {
    const live = mode.now === "live";
    setPressed(modes[0], live);
    setPressed(modes[1], !live);
    modes[1].disabled = !recording.now;
    [dock.hidden, timeline.hidden] = [!live, live];
  });
  mode.onChange((now) => recordsInSight.set(now === "live"));
  recordsInSight.watch((shown) => {
    setPressed(tabs[0], shown);
    setPressed(tabs[1], !shown);
    [panel.hidden, details.hidden] = [!shown, shown];
  });

  layout.toolbar.append(h("div", "segments row", ...modes), toolbar);
  layout.right.prepend(h("div", "tabs row", ...tabs), panel);
  layout.dock.append(dock);
  layout.showsRight.set(true);
  layout.showsLeft.set(!layout.isNarrow);
  if (layout.isNarrow) {
    mode.onChange((now) => {
      layout.showsLeft.set(now === "playback" && !layout.isPhone);
      layout.showsRight.set(now === "live");
    });
  }
  studio.goLive();

  const shell: Shell = {
    viewport,
    toolbar,
    dock,
    panel,
    setMode,
    reloadRecording,
    loadScene: (scene) => studio.loadLiveScene(scene),
    get selection() {
      return selection.now;
    },
    onSelection: (listener) => selection.onChange(listener),
    addShortcut: (key, description, action) =>
      studio.shortcuts.add("Recording", description, { [key]: action }, "live"),
    get mode() {
      return mode.now;
    },
    onMode: (listener) => mode.onChange(listener),
  };
  mountRecorder(shell);
}
