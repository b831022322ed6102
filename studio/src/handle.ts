/** `window.simtake`: a way into the page for scripts, tests and benchmarks. */

import type { Studio } from "./play/studio";

export function exposeHandle(studio: Studio): void {
  const { player, viewport } = studio;
  const handle = {
    viewport,
    /** Whether an episode is open, and the viewport has the frames for the playhead. */
    get ready() {
      return player.track.now !== null && !player.waiting.now;
    },
    get state() {
      const { time, frame } = player.moment.now;
      const { playing, speed, looping, range, duration } = player;
      return {
        mode: studio.mode.now,
        episode: studio.chosen.now,
        selection: studio.selection.now,
        time,
        frame,
        duration,
        playing: playing.now,
        speed: speed.now,
        looping: looping.now,
        range: range.now,
      };
    },
    /** The contact points and forces that are shown for the playhead, or null. */
    get contacts() {
      return studio.debug.instant.now;
    },
    /** Milliseconds from the start of loading until a take was first drawn. */
    firstPicture: null as number | null,
    seek: (time: number) => player.seek(time),
    select: (path: string | null) => studio.selection.set(path),
    open: (episode: number | "all") => studio.open(String(episode)),
    poseOf: (path: string) => viewport?.poseOf(path),
  };
  studio.drawn.onChange(() => {
    if (handle.ready) handle.firstPicture ??= performance.now();
  });
  Object.assign(window, { simtake: handle });
}
